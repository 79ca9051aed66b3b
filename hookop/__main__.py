from hookop.cli import main

main()
