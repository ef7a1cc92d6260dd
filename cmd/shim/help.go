package main

import (
	"errors"
	"flag"
	"fmt"
	"slices"

	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

const (
	seeHelp     = "see 'shim help'"
	theCommands = "the commands are run, env, wrap, doctor, version and help"
)

func misuse(cause, hint string) error { return &finding.Finding{Cause: cause, Remedy: hint} }

func badFlags(command string, err error) error {
	if errors.Is(err, flag.ErrHelp) {
		return err
	}
	return misuse(err.Error(), "see 'shim "+command+" --help'")
}

func hostNotPlugin(args []string) error {
	return misuse(args[0]+" is a host, not a plugin", "run it as: shim run -- "+environ.QuoteWords(args))
}

// printHelp prints the help of one command, or the overview for a command that has no flags.
func printHelp(command string) error {
	switch command {
	case "help", "version":
		fmt.Print(overview)
	case "run":
		fmt.Printf(runHelp, flagList(options.ForRun))
	case "env":
		fmt.Print(envHelp)
	case "wrap":
		fmt.Printf(wrapHelp, flagList(options.ForWrap))
	case "doctor":
		fmt.Printf(doctorHelp, flagList(func(f options.Flag) bool { return slices.Contains(doctorSettings, f.Name) }))
	default:
		return misuse(fmt.Sprintf("there is no help for %q", command), theCommands)
	}
	return nil
}

// flagList describes the flags in scope, each with its variable below it.
func flagList(scope options.Scope) (list string) {
	for _, f := range options.Flags {
		if scope(f) {
			list += fmt.Sprintf("  %-22s %s\n  %-22s [%s]\n", "--"+f.Name+" "+f.Value, f.Help, "", f.Env)
		}
	}
	return list
}

const overview = `shim goes in front of Terraform, OpenTofu, Terragrunt, TFLint or Packer (the host).
The host's plugins then start however long TMPDIR is, and a policy can give each
plugin only the variables, files and network that it needs.

Usage:
  shim run [flags] [--] HOST [ARGS...]     run a host, or a script that starts hosts
  shim HOST [ARGS...]                      the same for a host, without flags
  shim env [--fish | --github]             send this shell's hosts through shim
  shim doctor [flags] [DIR | PLUGIN]...    say why plugins will or won't start here
  shim wrap [flags] [--] PLUGIN [ARGS...]  start one plugin; run does this for you
  shim version                             print the version

Start with:
  shim terraform plan

'shim COMMAND --help' lists a command's flags, and 'man shim' describes the policy.
`

const runHelp = `Usage: shim run [flags] [--] HOST [ARGS...]

Runs a host such as Terraform, or a script that starts hosts, so that its plugins
start through shim. The host keeps its terminal and its signals.

Examples:
  shim run -- terraform apply
  shim run --audit policy.toml -- terraform plan
  shim run --policy /etc/plugin-shim.toml -- tofu plan
  shim run --report --offline hashicorp/random -- terragrunt run --all plan

Flags (each overrides the variable below it, which only shim reads):
%s
A link to shim that is named like a host, such as terraform or terraform1.5.7,
does shim run on the real program of that name, with the variables' settings.

The exit status is the host's. shim's own are 125 (it failed or was misused),
126 (the host can't be executed) and 127 (the host was not found).
`

const envHelp = `Usage: shim env [--fish | --github]

Makes a link to shim for each host that is on PATH, and prints the line that puts
those links first. The shell's terraform, tofu, terragrunt, tflint and packer then
go through shim. Run it after a version manager has changed PATH.

Examples:
  eval "$(shim env)"
  shim env --fish | source
  shim env --github >>"$GITHUB_PATH"

Flags:
  --fish                 print the line for fish
  --github               print only the links' directory

The links are kept in ~/.local/state/plugin-shim, or else in TMPDIR. The exit
status is 127 if no host is on PATH.
`

const wrapHelp = `Usage: shim wrap [flags] [--] PLUGIN [ARGS...]
       shim PLUGIN [ARGS...]    if PLUGIN contains a slash

Starts one plugin, and stands between it and its host. shim run does this for
every plugin, so you need wrap only in a wrapper script or in a host of your own.

Example:
  shim wrap --policy /etc/plugin-shim.toml -- ./terraform-provider-local

Flags (each overrides the variable below it):
%s
Go hosts put --channel=FD before all other flags, and then read denials and the
cause of a failure from that descriptor.

The exit status is the plugin's, or 128+n if signal n ended it. shim's own are
125 (it failed or was misused), 126 (the plugin can't be executed) and 127 (the
plugin was not found).
`

const doctorHelp = `Usage: shim doctor [flags] [DIR | PLUGIN]...

Checks this machine, starts each plugin as far as its handshake, and says what is
wrong and what to do. DIR is a configuration, a tree of Terragrunt units or a
plugin cache. The default is the working directory.

Examples:
  shim doctor
  shim doctor --policy /etc/plugin-shim.toml live/

Flags (doctor also reads the variables that shim run reads):
  --json                 print the result as JSON
%s
The exit status is 1 if a check fails, and 0 otherwise.
`
