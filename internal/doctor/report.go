// Package doctor answers "will plugins start here, and if not, why?".
package doctor

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/plugin-shim/plugin-shim/internal/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/handshake"
	"github.com/plugin-shim/plugin-shim/internal/settings"
)

// Status grades a check. Only Fail makes a report unhealthy.
type Status string

// The grades.
const (
	OK   Status = "ok"
	Warn Status = "warn"
	Fail Status = "fail"
)

// Report is the answer. Its JSON is an interface: fields may only be added.
type Report struct {
	Healthy     bool     `json:"healthy"`
	Environment []Check  `json:"environment"`
	Plugins     []Plugin `json:"plugins"`
}

// Check is one line of a report.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// Plugin is the check of a plugin, or of a place where one should be.
type Plugin struct {
	Check
	Path     string `json:"path"`
	Format   string `json:"format,omitempty"`
	Machine  string `json:"machine,omitempty"`
	Loader   string `json:"loader,omitempty"`
	GoPlugin string `json:"go_plugin,omitempty"`
	Protocol string `json:"protocol,omitempty"`
}

// Visit is what to examine.
type Visit struct {
	Settings    *settings.Settings
	SettingsErr error    // why they are invalid
	Wrapper     []string // nil for shim itself
	Self        string
	Targets     []string // directories and plugins; none means the working directory
	TryPtrace   func() error
	Progress    func(done, total int)
}

// trials is how many plugins run at once.
const trials = 4

// Examine checks the environment, and launches each plugin.
func (v Visit) Examine() Report {
	r := Report{Environment: v.environment(), Plugins: findPlugins(v.Targets)}
	var wg sync.WaitGroup
	var mu sync.Mutex
	slots, done := make(chan struct{}, trials), 0
	v.Progress(0, len(r.Plugins))
	for i := range r.Plugins {
		slots <- struct{}{}
		wg.Go(func() {
			if r.Plugins[i].Status == "" {
				v.examinePlugin(&r.Plugins[i])
			}
			<-slots
			mu.Lock()
			defer mu.Unlock()
			done++
			v.Progress(done, len(r.Plugins))
		})
	}
	wg.Wait()
	r.Healthy = !slices.ContainsFunc(r.checks(), func(c Check) bool { return c.Status == Fail })
	return r
}

func (r Report) checks() []Check {
	checks := slices.Clone(r.Environment)
	for _, p := range r.Plugins {
		checks = append(checks, p.Check)
	}
	return checks
}

// problem makes a check of an error.
func problem(name string, status Status, err error) Check {
	c := Check{Name: name, Status: status, Detail: err.Error()}
	if found, ok := errors.AsType[*diagnose.Finding](err); ok && found.Remedy != "" {
		c.Detail, c.Remedy = strings.TrimSuffix(c.Detail, "; "+found.Remedy), found.Remedy
	}
	return c
}

var colours = map[Status]string{OK: "\x1b[32m", Warn: "\x1b[33m", Fail: "\x1b[31m"}

// Text lays the report out in columns.
func (r Report) Text(colour bool) string {
	width := 0
	for _, c := range r.checks() {
		width = max(width, utf8.RuneCountInString(c.Name))
	}
	var out strings.Builder
	row := func(c Check, facts string) {
		status := fmt.Sprintf("%-4s", c.Status)
		if colour {
			status = colours[c.Status] + status + "\x1b[0m"
		}
		fmt.Fprintf(&out, "  %s  %-*s  %s\n", status, width, handshake.Printable(c.Name), handshake.Printable(c.Detail))
		if facts != "" {
			fmt.Fprintf(&out, "%*s%s\n", width+10, "", handshake.Printable(facts))
		}
		if c.Remedy != "" {
			fmt.Fprintf(&out, "%*shint: %s\n", width+10, "", handshake.Printable(c.Remedy))
		}
	}
	out.WriteString("Environment\n")
	for _, c := range r.Environment {
		row(c, "")
	}
	if len(r.Plugins) > 0 {
		out.WriteString("\nPlugins\n")
	}
	for _, p := range r.Plugins {
		row(p.Check, p.facts())
	}
	switch {
	case !r.Healthy:
		out.WriteString("\nNot healthy: see the lines marked fail.\n")
	case slices.ContainsFunc(r.Plugins, func(p Plugin) bool { return p.Status != OK }):
		out.WriteString("\nNothing failed, but see the plugins marked warn.\n")
	case len(r.Plugins) > 0:
		out.WriteString("\nHealthy: these plugins start, so an RPC error from one of them is its own.\n")
	default:
		out.WriteString("\nHealthy. No plugin was tried: name one, or a Terraform or OpenTofu directory.\n")
	}
	return out.String()
}

func (p Plugin) facts() string {
	facts := p.Format
	for _, fact := range [][2]string{{" for ", p.Machine}, {", loader ", p.Loader}, {", go-plugin ", p.GoPlugin}} {
		if fact[1] != "" {
			facts += fact[0] + fact[1]
		}
	}
	if p.Machine != "" && p.Loader == "" {
		facts += ", static"
	}
	return facts
}
