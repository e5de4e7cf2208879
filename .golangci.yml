version: "2"
linters:
  default: standard
  enable:
    - copyloopvar
    - errname
    - errorlint
    - forbidigo
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - usetesting
  settings:
    forbidigo:
      forbid:
        - pattern: ^testing\.AllocsPerRun$
          msg: it counts the runtime's allocations too; use testjob.Allocations
    gocritic:
      disabled-checks:
        - dupSubExpr # fires on the code that cgo generates, and on x != x
    nolintlint:
      require-explanation: true
      require-specific: true
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
