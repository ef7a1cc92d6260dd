version: "2"
linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - lll
    - misspell
    - nolintlint
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    lll:
      line-length: 120
    # The direction of imports, as docs/architecture.md draws it. Each rule covers all that its packages may
    # import too, so nothing comes in indirectly.
    depguard:
      rules:
        the core and what it is made of:
          files: ["**/launcher/**", "**/netns/**", "**/relay/**", "**/internal/launch/**", "**/internal/explain/**", "!$test"]
          deny:
            - pkg: github.com/plugin-shim/plugin-shim/internal/sandbox
              desc: the cure links no sandbox; add to an interface in internal/launch/parts.go
            - pkg: github.com/plugin-shim/plugin-shim/internal/intercept
              desc: only internal/command traces hosts
            - pkg: github.com/plugin-shim/plugin-shim/internal/command
              desc: only cmd/shim imports the commands
        below the features:
          files: ["**/netns/**", "**/relay/**", "**/internal/launch/**", "!$test"]
          deny:
            - pkg: github.com/plugin-shim/plugin-shim/internal/explain
              desc: sandbox imports this package, and may not reach explain
            - pkg: github.com/plugin-shim/plugin-shim/launcher
              desc: launcher is made of this package
        sandbox:
          files: ["**/internal/sandbox/**", "!$test"]
          deny:
            - pkg: github.com/plugin-shim/plugin-shim/internal/intercept
              desc: the parts meet only in internal/command
            - pkg: github.com/plugin-shim/plugin-shim/internal/explain
              desc: the parts meet only in internal/command
            - pkg: github.com/plugin-shim/plugin-shim/internal/command
              desc: only cmd/shim imports the commands
            - pkg: github.com/plugin-shim/plugin-shim/launcher
              desc: launcher imports explain
        intercept:
          files: ["**/internal/intercept/**", "!$test"]
          list-mode: strict
          allow: [$gostd, golang.org/x/sys, github.com/plugin-shim/plugin-shim/internal/sys]
        small tools:
          files: ["**/internal/sys/**", "!$test"]
          list-mode: lax
          allow: [github.com/plugin-shim/plugin-shim/internal/sys]
          deny:
            - pkg: github.com/plugin-shim/plugin-shim
              desc: a small tool imports only other small tools
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
