from reca_search.cli import main

main()
