# Wu and Sakai (2020): label each line of the Cornell films with five traits, then steer a GRU with
# them. It needs no GPU and no pretrained generator.
out: out/cornell
notes: >-
  This is an adaptation. The paper's identifier learnt from myPersonality, which its owners have
  withdrawn, and read word2vec. This one learnt from Persuasion for Good, with the default word
  vectors unless turn_trait_models.svm.vectors named a file.

download: [persuasion, cornell]

turn_trait_models:
  svm: {data: "{out}/data/persuasion", method: svm}

inputs: "{out}/data/cornell"
annotate:
  holdout: {valid: 0.05, test: 0.05}
  models:
    intent: "off"
    stance: "off"
    traits: {big5: "off"}

bases: gru
variants: [none, traits]

splits: test
evaluate: {limit: 5000}
sweep: {limit: 500}
# Its Table 11: raters pick the steered reply from the plain one, for 20 contexts a trait.
study: {traits: [extraversion, neuroticism], size: 20}
