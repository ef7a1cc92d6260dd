package doctor

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/command/wrap"
	"github.com/plugin-shim/plugin-shim/internal/explain/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/handshake"
	"github.com/plugin-shim/plugin-shim/internal/launch/plugins"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/supervisor"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/programs"
	"github.com/plugin-shim/plugin-shim/launcher"
)

// trialLimit bounds one plugin's trial.
const trialLimit = 10 * time.Second

func (v *visit) examinePlugin(p *Plugin) {
	file, who := executable.Inspect(p.Path), plugins.Identify(p.Path)
	p.Format, p.Machine, p.Loader, p.GoPlugin = string(file.Format), file.Machine, file.Loader,
		programs.ReadBuild(p.Path).GoPlugin
	isProvider := who.IsProvider()
	if file.Missing && file.LinkTarget != "" && isProvider {
		p.Check = missing(p.Name, p.Path, "is a dangling link to "+file.LinkTarget).Check
		return
	}

	cmd := &exec.Cmd{Path: p.Path, Env: environ.With(os.Environ(), plugins.TrialEnv...)}
	if p.dir != "" && p.dir != "." {
		cmd.Dir = p.dir
		cmd.Path, _ = filepath.Abs(p.Path)
	}
	if isProvider {
		cmd.Env = environ.With(cmd.Env, plugins.Versions+"="+plugins.ProviderVersions)
	}
	d := wrap.Decide(v.Config, cmd, wrap.Facts{HostEnv: os.Environ()})
	p.Offline, p.Rules = d.Offline, v.rules(d.Decision, cmd.Dir)
	line, err := trial(d, cmd)
	switch {
	case err == nil:
		p.Protocol = line.App
		p.Status, p.Detail = OK, "healthy: it starts, and offers protocol "+line.App
		if isProvider && d.Spec.Handshake.BreaksTLS {
			p.Status, p.Detail, p.Remedy = Warn, "it starts, but may refuse its host: "+diagnose.FIPSCause, diagnose.FIPSRemedy
		}
		if wrong := diagnose.WrongVersion(p.Name, line.App, plugins.ProviderVersions); wrong != nil && isProvider {
			p.Check = problem(p.Name, Fail, wrong)
			if line.App == "4" && !strings.Contains(p.Path, "/providers/") {
				p.Status, p.Detail, p.Remedy = Warn, "it starts, but its protocol 4 suits only Terraform 0.11 and older", ""
			}
		}
	case strings.Contains(err.Error(), plugins.WrongCookieAnswer):
		p.Status, p.Detail = Warn, "it runs, but answers only its own host's magic cookie"
		p.Remedy = "export that variable to try it as far as the handshake"
	case who.IsPackers() && strings.Contains(err.Error(), "exited with status"):
		p.Status, p.Detail = Warn, "it runs, but serves only with the arguments that Packer gives it"
	default:
		p.Check = problem(p.Name, Fail, err)
	}
}

// firstLine receives a plugin's stdout, whose first write has the handshake.
type firstLine chan string

func (c firstLine) Write(chunk []byte) (int, error) {
	line, _, _ := strings.Cut(string(chunk), "\n")
	select {
	case c <- line:
	default:
	}
	return len(chunk), nil
}

// silence is a trial's Reporter. It hears only that the plugin has printed no handshake in time.
type silence chan error

func (s silence) Notify(err error) {
	if errors.Is(err, launcher.ErrNoHandshake) {
		s <- err
	}
}

func (silence) Warn(error)           {}
func (silence) Record(launch.Usage)  {}
func (silence) Hold(string, int)     {}
func (silence) Tell(supervisor.News) {}

// trial launches a plugin as a wrapper would, and kills it at its handshake.
func trial(d wrap.Launch, cmd *exec.Cmd) (handshake.Line, error) {
	stdout := make(firstLine, 1)
	cmd.Stdout = stdout
	if d.Refusal != nil {
		return handshake.Line{}, d.Refusal
	}
	silent := make(silence, 1)
	d.Spec.Handshake.Timeout = trialLimit
	if d.Supervised != nil {
		d.Supervised.Watcher, d.Supervised.Auditor = "", ""
	}
	plugin, err := launcher.Launch(cmd, d.Spec, d.Parts(silent, hclog.NewNullLogger()))
	if err != nil {
		return handshake.Line{}, err
	}
	ended := make(chan error, 1)
	go func() {
		_, err := plugin.Wait()
		ended <- err
	}()

	var text string
	select {
	case err = <-ended:
		if err == nil {
			err = &finding.Finding{Cause: d.Plugin.File + " exited right after its handshake"}
		}
		return handshake.Line{}, err
	case text = <-stdout:
	case err = <-silent:
	}
	plugin.Signal(unix.SIGKILL)
	<-ended
	line, _ := handshake.Parse(text)
	return line, err
}
