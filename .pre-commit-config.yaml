# The checks of `make lint`, and the formatter, with the versions in .venv. Turn them on with `pre-commit install`.
repos:
  - repo: local
    hooks:
      - {id: ruff, name: ruff, entry: .venv/bin/ruff check --fix, language: system, types_or: [python, jupyter]}
      - {id: format, name: format, entry: .venv/bin/ruff format, language: system, types_or: [python, jupyter]}
      - {id: mypy, name: mypy, entry: .venv/bin/mypy, language: system, types: [python], pass_filenames: false}
      - {id: imports, name: imports, entry: .venv/bin/lint-imports, language: system, types: [python], pass_filenames: false}
