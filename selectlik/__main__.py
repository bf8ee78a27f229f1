from selectlik.cli import main

main()
