package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/handshake"
	"github.com/plugin-shim/plugin-shim/internal/settings"
)

// Every message is a lower-case line that states the cause, then perhaps a hint
// that says what to do.

const seeHelp = "see 'shim help'"

func misuse(cause, hint string) error { return &diagnose.Finding{Cause: cause, Remedy: hint} }

func hostNotPlugin(args []string) error {
	return misuse(args[0]+" is a host, not a plugin", "run it as: shim run -- "+settings.Quote(args))
}

// render lays out an error for a terminal.
func render(label string, err error) string {
	cause, hint := err.Error(), ""
	if found, ok := errors.AsType[*diagnose.Finding](err); ok && found.Remedy != "" {
		cause, hint = strings.TrimSuffix(cause, "; "+found.Remedy), "shim: hint: "+handshake.Printable(found.Remedy)+"\n"
	}
	return "shim: " + label + handshake.Printable(cause) + "\n" + hint
}

// report shows the error that ends shim, and returns the status to exit with.
func report(err error) int {
	fmt.Fprint(os.Stderr, render("", err))
	if found, ok := errors.AsType[*diagnose.Finding](err); ok {
		return cmp.Or(found.Status, diagnose.StatusFailed)
	}
	return diagnose.StatusFailed
}

func warn(s *settings.Settings, err error) {
	if s.Log <= hclog.Warn {
		fmt.Fprint(os.Stderr, render("warning: ", err))
	}
}

// newLogger logs to stderr. A wrapper's goes to its host, which files JSON
// lines at their own level.
func newLogger(s *settings.Settings, json bool) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Name: "shim", Level: cmp.Or(s.Log, hclog.Warn), JSONFormat: json})
}

func printHelp() {
	fmt.Print(`shim makes the plugins of Terraform, OpenTofu, TFLint, Packer and other
go-plugin hosts start whatever the length of TMPDIR, and says why when they don't.

Usage:
  shim run  [flags] [--] HOST [ARGS...]    run a host, or a script that starts hosts
  shim wrap [flags] [--] PLUGIN [ARGS...]  stand between a host and one plugin
  shim PLUGIN [ARGS...]                    the same, when PLUGIN contains a slash
  shim doctor [--json] [DIR | PLUGIN]...   say why plugins will or won't start here
  shim version | help

Examples:
  shim run -- terraform apply
  shim run --offline 'terraform-provider-random*' -- tofu plan

Flags of run and wrap (each has a variable, which the flag overrides):
`)
	printFlags(false)
	fmt.Println("\nFlags of run only:")
	printFlags(true)
	fmt.Print(`
Flags of doctor, which runs each plugin as far as its handshake:
  --json             print the report as JSON

No stock host reads TF_PLUGIN_WRAPPER. It is honoured when the host is started by
shim run, or by a link to shim named terraform, tofu, terragrunt, tflint or packer.

The exit status is the child's, or 128+n for signal n. shim's own are 125 (failed
or misused), 126 (can't execute) and 127 (not found); doctor's is 1 when unhealthy.
`)
}

func printFlags(runOnly bool) {
	for _, f := range settings.Flags {
		if f.RunOnly == runOnly {
			fmt.Printf("  %-18s %s\n  %-18s [%s]\n", "--"+f.Name+" "+f.Value, f.Help, "", f.Env)
		}
	}
}
