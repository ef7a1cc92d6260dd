// Package doctor answers "will plugins start here, and if not, why?".
package doctor

import (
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
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// Visit is what to examine.
type Visit struct {
	Flags   []options.Setting
	Targets []string // directories and plugins; none means the working directory
	JSON    bool
}

// examiner makes the checks, under the settings that a run would have.
type examiner struct {
	settings.Config
	settingsErr  error // why the settings are invalid
	givenWrapper string
}

// Main checks the environment, launches each plugin, and prints the report.
func Main(asked Visit) (healthy bool, err error) {
	e := &examiner{}
	e.Config, e.settingsErr = run.Settings(asked.Flags)
	e.givenWrapper = environ.QuoteWords(e.Wrapper)
	if e.settingsErr == nil {
		e.settingsErr = run.CheckWrapper(&e.Config)
	}
	e.Run.Self, _ = proc.Self()
	e.KeepOrphans = false // a trial has to end

	zombies := checkZombies() // first, as the other checks leave one too
	r := Report{Environment: slices.Concat(e.environment(), e.checkReattached(), zombies), Plugins: []PluginCheck{}}
	if e.settingsErr == nil { // otherwise a plugin might run without the isolation that was meant
		r.Plugins = findPlugins(asked.Targets)
		e.examineAll(r.Plugins)
		r.Environment = append(r.Environment, e.checkPolicies(r.Plugins)...)
		if !slices.ContainsFunc(r.Plugins, func(p PluginCheck) bool { return len(p.Rules) > 0 }) {
			r.rules = e.listRules()
		}
	}
	r.Healthy = !slices.ContainsFunc(r.checks(), func(c Check) bool { return c.Status == Fail })
	text := r.Text(isatty.IsTerminal(os.Stdout.Fd()) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb")
	if asked.JSON {
		text = r.JSON()
	}
	_, err = os.Stdout.WriteString(text)
	return r.Healthy, err
}

// maxTrials is how many plugins run at once.
const maxTrials = 4

func (e *examiner) examineAll(plugins []PluginCheck) {
	slots, finished := make(chan struct{}, maxTrials), make(chan struct{})
	for i := range plugins {
		go func() {
			slots <- struct{}{}
			if plugins[i].Status == "" {
				e.examinePlugin(&plugins[i])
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

func (e *examiner) tryPtrace() error {
	refusal, err := (&exec.Cmd{Path: e.Run.Self, Args: []string{e.Run.Self, ProbeCommand}}).Output()
	if err == nil && len(refusal) > 0 {
		err = errors.New(strings.TrimSpace(string(refusal)))
	}
	return err
}
