package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/mattn/go-isatty"

	"github.com/plugin-shim/plugin-shim/internal/doctor"
	"github.com/plugin-shim/plugin-shim/internal/intercept"
	"github.com/plugin-shim/plugin-shim/internal/settings"
)

func doctorCommand(args []string) (int, error) {
	set := flag.NewFlagSet("", flag.ContinueOnError)
	asJSON := set.Bool("json", false, "")
	var targets []string
	for len(args) > 0 { // the flag may come after a target
		if err := parse(set, args); err != nil {
			return 0, err
		}
		if args = set.Args(); len(args) > 0 {
			targets, args = append(targets, args[0]), args[1:]
		}
	}

	s := &settings.Settings{}
	self, _ := executable()
	visit := doctor.Visit{Settings: s, Self: self, Targets: targets, TryPtrace: func() error { return tryPtrace(self) }}
	if visit.SettingsErr = complete(s, settings.All); visit.SettingsErr == nil {
		visit.Wrapper, visit.SettingsErr = customWrapper(s, self)
	}
	visit.Progress = func(done, total int) {
		switch {
		case isatty.IsTerminal(os.Stderr.Fd()) && done == total:
			fmt.Fprint(os.Stderr, "\r\x1b[K")
		case isatty.IsTerminal(os.Stderr.Fd()):
			fmt.Fprintf(os.Stderr, "\rtried %d of %d plugins", done, total)
		case total >= 5 && done > 0:
			fmt.Fprintf(os.Stderr, "tried %d of %d plugins\n", done, total)
		}
	}

	report := visit.Examine()
	var err error
	if *asJSON {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(report)
	} else {
		_, err = os.Stdout.WriteString(report.Text(isatty.IsTerminal(os.Stdout.Fd()) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"))
	}
	if report.Healthy {
		return 0, err
	}
	return 1, err
}

// probeCommand has a watcher attach to a process that then exits.
const probeCommand = "internal-probe"

func probe() {
	if err := intercept.Attach(os.Getenv(intercept.SelfVar), nil); err != nil {
		fmt.Print(err)
	}
}

func tryPtrace(self string) error {
	cmd := &exec.Cmd{Path: self, Args: []string{"shim", probeCommand}, Env: []string{intercept.SelfVar + "=" + self}}
	refusal, err := cmd.Output()
	if err == nil && len(refusal) > 0 {
		err = errors.New(strings.TrimSpace(string(refusal)))
	}
	return err
}
