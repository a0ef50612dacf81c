"""Training and comparing the trait identifiers of Wu and Sakai (2020), on their 1-5 scale."""
