from dubio.cli.main import main

main()
