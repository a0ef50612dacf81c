from silvertongue.cli.main import main

main()
