from derivgen.cli.main import program

program()
