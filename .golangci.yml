version: "2"
linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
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
    # Imports point down. The layers are listed from the bottom, and each may import only
    # what it allows, so a new package or dependency has to be placed here. An entry is
    # a prefix unless it ends in $. A file obeys every rule that matches it.
    depguard:
      rules:
        leaves:
          list-mode: strict
          files:
            - ${config-path}/internal/{elem,mem,native,proc,settings/env,launcher/exitreport}/**
            - ${config-path}/dist/cluster/**
            - "!$test"
          allow:
            - $gostd
            - &sys golang.org/x/sys/
            - &float16 github.com/x448/float16
            - github.com/agnivade/levenshtein
            - &elem github.com/lockstep/lockstep/internal/elem
            - &mem github.com/lockstep/lockstep/internal/mem/
            - &native github.com/lockstep/lockstep/internal/native/
            - &proc github.com/lockstep/lockstep/internal/proc
            - &env github.com/lockstep/lockstep/internal/settings/env
            - &exitreport github.com/lockstep/lockstep/internal/launcher/exitreport
            - &cluster github.com/lockstep/lockstep/dist/cluster
        bindings:
          list-mode: strict
          files: ["${config-path}/{mpi,ncclbind}/**", "!$test"]
          allow: [$gostd, *sys, *float16, *elem, *mem, *native, *proc, *env, *exitreport, *cluster,
            &mpi github.com/lockstep/lockstep/mpi$,
            &ncclbind github.com/lockstep/lockstep/ncclbind$]
        backend-control-net-launcher:
          list-mode: strict
          files:
            - ${config-path}/internal/{backend,control,net,launcher}/**
            - &not-tcptest "!${config-path}/internal/backend/tcp/tcptest/**"
            - "!$test"
          allow: [$gostd, *sys, *float16, *elem, *mem, *native, *proc, *env, *cluster, *mpi, *ncclbind,
            &backend github.com/lockstep/lockstep/internal/backend,
            &control github.com/lockstep/lockstep/internal/control,
            &net github.com/lockstep/lockstep/internal/net/,
            &launcher github.com/lockstep/lockstep/internal/launcher]
        engine-gpu:
          list-mode: strict
          files: ["${config-path}/internal/{engine,gpu}/**", "!$test"]
          allow: [$gostd, *sys, *float16, *elem, *mem, *native, *proc, *env, *cluster, *mpi, *ncclbind,
            *backend, *control, *net, *launcher,
            &engine github.com/lockstep/lockstep/internal/engine,
            &gpu github.com/lockstep/lockstep/internal/gpu]
        settings:
          list-mode: strict
          files: ["${config-path}/internal/settings/**", "!${config-path}/internal/settings/env/**", "!$test"]
          allow: [$gostd, *sys, *elem, *mem, *native, *proc, *env, *exitreport, *cluster, *mpi, *net]
        job:
          list-mode: strict
          files: ["${config-path}/internal/{job,nodelauncher}/**", &not-etcd "!${config-path}/internal/nodelauncher/etcd/**", "!$test"]
          allow: [$gostd, *sys, *float16, *elem, *mem, *native, *proc, *env, *cluster, *mpi, *ncclbind,
            *backend, *control, *net, *launcher, *engine, *gpu,
            &settings github.com/lockstep/lockstep/internal/settings$,
            &job github.com/lockstep/lockstep/internal/job]
        # No library code may import this package, so only distrun links etcd's client.
        etcd:
          list-mode: strict
          files: ["${config-path}/internal/nodelauncher/etcd/**", "!$test"]
          allow: [$gostd, go.etcd.io/etcd/client/v3, go.uber.org/zap]
        # An adapter is a module of its own, and uses only the public packages.
        adapters:
          list-mode: strict
          files: ["${config-path}/adapters/**", "!$test"]
          allow: [$gostd, *float16, github.com/gomlx/gomlx/, github.com/lockstep/lockstep/dist,
            github.com/lockstep/lockstep/adapters/]
        # The public packages, and all other code that a user's program can link. So it
        # links no test rig, benchmark or plot code.
        library:
          list-mode: strict
          files:
            - $all
            - "!${config-path}/{adapters,cmd,examples,scripts,internal/testing,internal/bench}/**"
            - "!${config-path}/internal/settings/env/**"
            - *not-tcptest
            - *not-etcd
            - "!$test"
          allow: [$gostd, *sys, *float16, *elem, *mem, *native, *proc, *env, *cluster, *mpi, *ncclbind,
            *backend, *control, *net, *launcher, *engine, *gpu, *settings, *job,
            github.com/lockstep/lockstep/internal/nodelauncher$,
            github.com/lockstep/lockstep/dist$]
          deny:
            - pkg: github.com/lockstep/lockstep/internal/backend/tcp/tcptest
              desc: it is a test rig
    forbidigo:
      forbid:
        - pattern: ^testing\.AllocsPerRun$
          msg: it counts the runtime's allocations too; use testjob.Allocations
    gocritic:
      enabled-checks:
        - initClause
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
