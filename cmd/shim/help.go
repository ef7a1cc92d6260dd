package main

import (
	"errors"
	"flag"
	"fmt"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/shellwords"
)

const seeHelp = "see 'shim help'"

func misuse(cause, hint string) error { return &finding.Finding{Cause: cause, Remedy: hint} }

func badFlags(err error) error {
	if errors.Is(err, flag.ErrHelp) {
		return err
	}
	return finding.Misuse(err.Error())
}

func hostNotPlugin(args []string) error {
	return misuse(args[0]+" is a host, not a plugin", "run it as: shim run -- "+shellwords.Quote(args))
}

func printHelp() {
	fmt.Print(`shim goes in front of Terraform, OpenTofu, Terragrunt, TFLint or Packer (the host).
Their plugins then start whatever the length of TMPDIR, and each can be kept from
the secrets, files and network that it does not need.

Usage:
  shim run  [flags] [--] HOST [ARGS...]    run a host, or a script that starts hosts
  shim doctor [flags] [DIR | PLUGIN]...    say why plugins will or won't start here
  shim wrap [flags] [--] PLUGIN [ARGS...]  start one plugin; run does this for you
  shim PLUGIN [ARGS...]                    the same, when PLUGIN contains a slash
  shim version | help

Examples:
  shim run -- terraform apply
  shim run --audit policy.toml -- terraform plan
  shim run --policy /etc/plugin-shim.toml -- tofu plan
  shim run --report --offline hashicorp/random -- terragrunt run --all plan

Flags of run and wrap (each has a variable, which the flag overrides):
`)
	printFlags(false)
	fmt.Println("\nFlags of run only:")
	printFlags(true)
	fmt.Print(`
Flags of doctor, which starts each plugin, and also takes --policy and --offline:
  --json                 print the result as JSON

A link to shim that is named like a host, such as terraform or terraform1.5.7,
does shim run on the real program of that name. Only shim reads the
variables: no host does.

The exit status is the host's or plugin's, or 128+n for signal n. shim's own are
125 (failed or misused), 126 (can't execute) and 127 (not found). doctor's is 1
when something is wrong.
`)
}

func printFlags(runOnly bool) {
	for _, f := range settings.Flags {
		if f.RunOnly == runOnly {
			fmt.Printf("  %-22s %s\n  %-22s [%s]\n", "--"+f.Name+" "+f.Value, f.Help, "", f.Env)
		}
	}
}
