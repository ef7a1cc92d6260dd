// Package doctor answers "will plugins start here, and if not, why?".
package doctor

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/mattn/go-isatty"

	"github.com/plugin-shim/plugin-shim/internal/command/run"
	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// Visit is what to examine.
type Visit struct {
	Flags   []options.Setting
	Targets []string // directories and plugins; none means the working directory
	JSON    bool
}

type visit struct {
	settings.Config
	settingsErr  error // why the settings are invalid
	givenWrapper string
}

// Main checks the environment, launches each plugin, and prints the report.
func Main(asked Visit) (healthy bool, err error) {
	v := &visit{}
	v.Config, v.settingsErr = run.Settings(asked.Flags)
	v.givenWrapper = environ.QuoteWords(v.Wrapper)
	if v.settingsErr == nil {
		v.settingsErr = run.CheckWrapper(&v.Config)
	}
	v.Run.Self, _ = proc.Self()
	v.KeepOrphans = false // a trial has to end

	zombies := checkZombies() // first, as the other checks leave one too
	r := Report{Environment: slices.Concat(v.environment(), v.checkReattached(), zombies), Plugins: []PluginCheck{}}
	if v.settingsErr == nil { // otherwise a plugin might run without the isolation that was meant
		r.Plugins = findPlugins(asked.Targets)
		v.examineAll(r.Plugins)
		r.Environment = append(r.Environment, v.checkPolicies(r.Plugins)...)
		if !slices.ContainsFunc(r.Plugins, func(p PluginCheck) bool { return len(p.Rules) > 0 }) {
			r.rules = v.listRules()
		}
	}
	r.Healthy = !slices.ContainsFunc(r.checks(), func(c Check) bool { return c.Status == Fail })
	if asked.JSON {
		return r.Healthy, printJSON(r)
	}
	colour := isatty.IsTerminal(os.Stdout.Fd()) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	_, err = os.Stdout.WriteString(r.Text(colour))
	return r.Healthy, err
}

// printJSON also escapes the characters that JSON allows as they are, but that could control a terminal.
func printJSON(r Report) error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	var out strings.Builder
	for line := range strings.SplitSeq(string(text), "\n") {
		out.WriteString(finding.Printable(line) + "\n")
	}
	_, err = os.Stdout.WriteString(out.String())
	return err
}

// maxTrials is how many plugins run at once.
const maxTrials = 4

func (v *visit) examineAll(plugins []PluginCheck) {
	slots, finished := make(chan struct{}, maxTrials), make(chan struct{})
	for i := range plugins {
		go func() {
			slots <- struct{}{}
			if plugins[i].Status == "" {
				v.examinePlugin(&plugins[i])
			}
			<-slots
			finished <- struct{}{}
		}()
	}
	showProgress(0, len(plugins))
	for i := range plugins {
		<-finished
		showProgress(i+1, len(plugins))
	}
}

func showProgress(done, total int) {
	switch terminal := isatty.IsTerminal(os.Stderr.Fd()); {
	case terminal && done == total:
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	case terminal:
		fmt.Fprintf(os.Stderr, "\rtried %d of %d plugins", done, total)
	case total >= 5 && done > 0:
		fmt.Fprintf(os.Stderr, "tried %d of %d plugins\n", done, total)
	}
}

// ProbeCommand is the subcommand of shim that must call Probe.
const ProbeCommand = "internal-probe"

// Probe prints why a watcher can't attach to this process, or nothing.
func Probe() {
	if err := run.Probe(); err != nil {
		fmt.Print(err)
	}
}

func (v *visit) tryPtrace() error {
	refusal, err := (&exec.Cmd{Path: v.Run.Self, Args: []string{v.Run.Self, ProbeCommand}}).Output()
	if err == nil && len(refusal) > 0 {
		err = errors.New(strings.TrimSpace(string(refusal)))
	}
	return err
}
