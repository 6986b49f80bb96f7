from opdoctor.cli.main import main

main()
