from pipeline_exec.cli import main

main(prog_name="headrace")
