package watch

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/intercept"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// program answers the tracer for one traced program: it gathers the facts,
// makes a choice, and tells the user of any trouble.
type program struct {
	process
	w         *watcher
	path      string
	file      os.FileInfo
	terraform bool   // or OpenTofu
	units     *units // of the Terragrunt that this is, or descends from; or nil
}

// look gathers the facts about the program that e executes.
func (p *program) look(e intercept.Exec) (t target, next *program) {
	file := e.View(e.Path)
	read := hosts.ReadProgram(e.Path, file)
	read.Go = read.Go || e.Err != nil // it may be, so its name decides
	next = &program{w: p.w, path: e.Path, units: p.units, terraform: hosts.IsTerraform(read)}
	next.file, _ = os.Stat(file)
	t = target{
		path: e.Path, args: e.Args, marks: hosts.Marks(e.Env), threaded: e.Threaded, unreadable: e.Err != nil,
		kind: hosts.Classify(read, p.w.Hosts), work: hosts.WorkOf(read, e.Args), inGo: read.Go,
		sameFile: os.SameFile(next.file, p.file), privileged: executable.Privilege(file) != "",
	}
	if t.sameFile && p.kind.IsHost() { // as Terraform 0.11 executes itself, by any name
		t.kind, next.terraform = p.kind, p.terraform
	}
	return t, next
}

func (p *program) Steps(threaded bool) int { return steps(p.process, threaded) }

func (p *program) Executing(e intercept.Exec) intercept.Verdict {
	t, _ := p.look(e)
	c := p.w.mode.entering(p.process, t)
	if !c.wrap {
		p.w.tell(c, p.path, e)
		if c.action == intercept.LetGo {
			p.w.log.Debug("letting go", "path", e.Path)
		}
		return intercept.Verdict{Action: c.action}
	}
	if _, err := os.Lstat(e.View(e.Path)); errors.Is(err, os.ErrNotExist) &&
		(proc.Works() || strings.HasPrefix(e.Path, "/")) {
		return intercept.Verdict{Action: intercept.Step} // let it fail as it would: the caller may be searching PATH
	}
	failed := func(err error) intercept.Action {
		action := p.w.mode.cantWrap(noTrouble).action
		p.w.warn(unwrapped(fmt.Sprintf("the launch of %s can't be redirected (%s)", e.Path, err), action))
		return action
	}
	shim := p.w.shimFor(e)
	if _, err := os.Lstat(e.View(shim)); err != nil {
		return intercept.Verdict{Action: failed(fmt.Errorf("%s does not exist there", shim))}
	}
	to, err := p.redirect(e, shim)
	if err != nil {
		return intercept.Verdict{Action: failed(err)}
	}
	to.Failed = failed
	return intercept.Verdict{Action: c.action, Next: &program{process: c.next, w: p.w, units: p.units}, Redirect: to}
}

// shimFor returns the name by which a process is to execute shim. That is its path until an upgrade changes the
// file there, since not every process can reach the watcher's own file through /proc.
func (w *watcher) shimFor(e intercept.Exec) string {
	if paths.SameFile(e.View(w.Run.Self), proc.SelfExe()) {
		return w.Run.Self
	}
	exe := w.Run.Origin.Exe()
	if exe != "" && paths.SameFile(e.View(exe), exe) &&
		proc.SameRights(e.View("/proc/self/status"), e.View("/proc/self/ns/user")) {
		return exe
	}
	return w.Run.Self
}

// redirect returns the wrapper's command. The settings travel with it, as a host
// may strip the environment.
func (p *program) redirect(e intercept.Exec, shim string) (*intercept.Redirect, error) {
	path := e.LastingPath()
	args := append([]string{"--", path}, e.Args[min(1, len(e.Args)):]...)
	if plugin := goHostsPlugin(e.Args); plugin > 0 { // it starts a wrapper itself, which only lacks the settings
		path, args = e.Args[plugin], e.Args[2:]
	}
	plugin := hosts.Identify(path)
	m := settings.Message{Config: p.w.For(plugin)}
	m.Config.KeepLogs = m.Config.KeepLogs || !p.terraform // another host may keep every level
	m.Launch = p.w.ledger.Begin(plugin.Name(), !hosts.IsDescribe(path, e.Args))
	if len(e.Args) > 0 {
		m.Argv0 = e.Args[0]
	}
	p.w.log.Debug("redirecting a plugin", "path", path)
	args = append([]string{"shim", "wrap", settings.MessageFlag}, args...)
	entries, err := m.Entries()
	return &intercept.Redirect{Path: shim, Args: args, Set: entries}, err
}

func (p *program) Executed(e intercept.Exec) intercept.Verdict {
	t, next := p.look(e)
	if t.kind.IsHost() && p.w.refusesReattach(e) {
		return intercept.Verdict{Action: intercept.Kill}
	}
	if p.units.areStopped() && t.work.ChangesState() {
		p.w.tellNotStarted(e)
		return intercept.Verdict{Action: intercept.Kill}
	}
	if t.kind == hosts.Terragrunt && next.units == nil {
		next.units = &units{}
	}
	c := p.w.mode.entered(p.process, t)
	p.w.tell(c, e.Path, e)
	next.process = c.next
	if c.action == intercept.Keep && t.kind.IsHost() {
		p.w.log.Debug("tracing a host", "path", e.Path)
	}
	return intercept.Verdict{Action: c.action, Next: next}
}

// refusesReattach reports whether a host would use a provider that is running already, and so
// escapes isolation. run has checked its own environment, but a script may have changed that since.
func (w *watcher) refusesReattach(e intercept.Exec) bool {
	for _, entry := range e.Env {
		value, found := strings.CutPrefix(entry, hosts.ReattachVar+"=")
		if !found {
			continue
		}
		if err := policy.CheckReattached(value, w.Policies, w.Patterns()); err != nil {
			show(finding.Render(fmt.Errorf("%s was killed before it ran: %w", e.Path, err)))
			return true
		}
	}
	return false
}

// tell warns of a choice's trouble with the program at path.
func (w *watcher) tell(c choice, path string, e intercept.Exec) {
	switch c.trouble {
	case unseenLaunch:
		w.warn(unwrapped(path+" was started as a plugin in a way that shim can't redirect", c.action,
			"name its host with --host"))
	case unreadable:
		w.warn(unwrapped(path+" is a 32-bit or execute-only program, whose plugins can't be intercepted", c.action))
	case needsPrivilege:
		w.warn(unwrapped(path+" "+executable.Privilege(e.View(path))+", which tracing would take away", c.action))
	case keptPrivilege:
		w.warn(Untraced(path, executable.Privilege(e.View(path))))
	case lostPrivilege:
		w.warn(&finding.Finding{
			Cause: path + " " + executable.Privilege(e.View(path)) +
				", and runs without its privileges while shim follows the script",
			Remedy: "put shim run inside the script, directly before the host",
		})
	}
}

// Untraced explains that a privileged program is left alone.
func Untraced(path, privilege string) error {
	return fmt.Errorf("%s %s, which tracing would take away, so it runs untraced and its plugins are not wrapped", path,
		privilege)
}

func unwrapped(cause string, action intercept.Action, remedy ...string) error {
	found := &finding.Finding{Cause: cause + ", so it runs unwrapped", Remedy: strings.Join(remedy, "")}
	if action == intercept.Kill {
		found.Cause = cause + ", so it was killed rather than run without the wrapper or isolation"
	}
	return found
}
