package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/environ"
	"github.com/plugin-shim/plugin-shim/internal/intercept"
	"github.com/plugin-shim/plugin-shim/internal/settings"
)

// parseFlags takes the wanted flags from the start of args and returns the rest.
func parseFlags(s *settings.Settings, args []string, wanted func(settings.Flag) bool) ([]string, error) {
	var invalid error
	set := flag.NewFlagSet("", flag.ContinueOnError)
	for _, f := range settings.Flags {
		take := func(value string) error {
			if !wanted(f) {
				invalid = misuse("--"+f.Name+" is a flag of run, not of wrap", seeHelp)
			} else if err := s.Set(f, value); err != nil {
				invalid = misuse("--"+f.Name+": "+err.Error(), seeHelp)
			}
			return invalid
		}
		if f.Value == "" {
			set.BoolFunc(f.Name, "", take)
		} else {
			set.Func(f.Name, "", take)
		}
	}
	err := parse(set, args)
	// "--tmpfs true -- terraform apply" would run true, and seem to succeed.
	if rest, n := set.Args(), len(args)-set.NArg(); err == nil && n > 0 && len(rest) > 1 && (rest[0] == "true" || rest[0] == "false") &&
		slices.ContainsFunc(settings.Flags, func(f settings.Flag) bool { return f.Value == "" && "--"+f.Name == args[n-1] }) {
		err = misuse(args[n-1]+" takes no separate value", "write "+args[n-1]+"="+rest[0])
	}
	return set.Args(), cmp.Or(invalid, err)
}

// parse is FlagSet.Parse with errors in our own words.
func parse(set *flag.FlagSet, args []string) error {
	set.SetOutput(io.Discard)
	err := set.Parse(args)
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return err
	}
	words := strings.NewReplacer("flag provided but not defined: ", "unknown flag -", "flag needs an argument: ", "no value given for -")
	return misuse(words.Replace(err.Error()), seeHelp)
}

// complete adds the environment's settings to those from flags, and checks them.
func complete(s *settings.Settings, wanted func(settings.Flag) bool) error {
	err := s.Fill(os.Environ(), wanted)
	if err == nil {
		err = s.Check()
	}
	if err != nil {
		return misuse(err.Error(), seeHelp)
	}
	return nil
}

// extraHosts are those that the environment names.
func extraHosts() intercept.Hosts {
	var s settings.Settings
	_ = s.Fill(os.Environ(), func(f settings.Flag) bool { return f.Name == "host" })
	return s.Hosts
}

// customWrapper checks the wrapper and returns it, or nil if it is shim itself.
// Flags in `shim wrap FLAGS` then count as run's own.
func customWrapper(s *settings.Settings, self string) ([]string, error) {
	if len(s.Wrapper) == 0 {
		return nil, nil
	}
	path, args := s.Wrapper[0], s.Wrapper[1:]
	if !strings.Contains(path, "/") {
		return nil, &diagnose.Finding{
			Cause:  fmt.Sprintf("the wrapper %q is not on PATH", path),
			Remedy: "correct TF_PLUGIN_WRAPPER or --wrapper", Status: diagnose.StatusNotFound,
		}
	}
	if !sameFile(path, self) {
		unfit := diagnose.Unfit(diagnose.Inspect(path))
		if unfit == nil {
			return s.Wrapper, nil
		}
		unfit.Cause = "the wrapper " + unfit.Cause
		if unfit.Status == diagnose.StatusNotFound {
			unfit.Remedy = "correct TF_PLUGIN_WRAPPER or --wrapper: quote a path with spaces, and note that no shell expands ~ or $"
		}
		return nil, unfit
	}
	if len(args) == 0 {
		return nil, nil
	}
	if args[0] != "wrap" {
		return nil, misuse("the wrapper is shim with the arguments "+settings.Quote(args), "name shim alone, or 'shim wrap FLAGS'")
	}
	var inner settings.Settings
	rest, err := parseFlags(&inner, args[1:], settings.ForWrap)
	if err != nil || len(rest) > 0 {
		return s.Wrapper, err
	}
	return nil, errors.Join(s.Inherit(inner.Environ(settings.All)), s.Check())
}

// startedByHost reports whether a host is waiting for our handshake.
func startedByHost() bool {
	return slices.ContainsFunc([]string{environ.MinPort, environ.PackerMinPort}, func(key string) bool { return os.Getenv(key) != "" })
}
