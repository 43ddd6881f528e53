from ctfix.cli import main

main()
