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
	"github.com/plugin-shim/plugin-shim/internal/explain"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/supervisor"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// trialLimit bounds one plugin's trial.
const trialLimit = 10 * time.Second

func (e *examiner) examinePlugin(p *PluginCheck) {
	file, who := executable.Inspect(p.Path), hosts.Identify(p.Path)
	p.Format, p.Machine, p.Loader, p.GoPlugin = string(file.Format), file.Machine, file.Loader,
		executable.ReadBuild(p.Path).GoPlugin
	isProvider := who.IsProvider()
	if file.Missing && file.LinkTarget != "" && isProvider {
		p.Check = missing(p.Name, p.Path, "is a dangling link to "+file.LinkTarget).Check
		return
	}

	cmd := &exec.Cmd{Path: p.Path, Env: environ.With(os.Environ(), hosts.TrialEnv...)}
	if p.dir != "" && p.dir != "." {
		cmd.Dir = p.dir
		cmd.Path, _ = filepath.Abs(p.Path)
	}
	if isProvider {
		cmd.Env = environ.With(cmd.Env, hosts.Versions+"="+hosts.ProviderVersions)
	}
	spec, box, err := wrap.Decide(e.Config, cmd, launch.Host{Env: os.Environ()})
	p.Offline = box.Offline
	var line launch.Handshake
	if err == nil {
		p.Rules = e.rules(box)
		line, err = trial(spec, box)
	}
	switch {
	case err == nil:
		p.Protocol = line.App
		p.Status, p.Detail = OK, "healthy: it starts, and offers protocol "+line.App
		if isProvider && spec.Expected().BreaksTLS {
			p.Status, p.Detail, p.Remedy = Warn, "it starts, but may refuse its host: "+explain.FIPSCause, explain.FIPSRemedy
		}
		if wrong := explain.WrongVersion(p.Name, line.App, hosts.ProviderVersions); wrong != nil && isProvider {
			p.Check = problem(p.Name, Fail, wrong)
			if line.App == "4" && !strings.Contains(p.Path, "/providers/") {
				p.Status, p.Detail, p.Remedy = Warn, "it starts, but its protocol 4 suits only Terraform 0.11 and older", ""
			}
		}
	case strings.Contains(err.Error(), hosts.WrongCookieAnswer):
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
	if errors.Is(err, finding.ErrNoHandshake) {
		s <- err
	}
}

func (silence) Warn(error)          {}
func (silence) Record(launch.Usage) {}
func (silence) Hold(string, int)    {}

// trial launches a plugin as a wrapper would, and kills it at its handshake.
func trial(spec *launch.Spec, box *sandbox.Sandbox) (launch.Handshake, error) {
	stdout, silent := make(firstLine, 1), make(silence, 1)
	spec.Cmd.Stdout, spec.Reporter, spec.Logger = stdout, silent, hclog.NewNullLogger()
	spec.HandshakeTimeout, spec.KeepOrphans, box.Tell = trialLimit, false, func(supervisor.News) {}
	if box.Supervised != nil {
		box.Supervised.Watcher, box.Supervised.Auditor = "", ""
	}
	plugin, err := launch.Start(spec)
	if err != nil {
		return launch.Handshake{}, err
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
			err = &finding.Finding{Cause: spec.Plugin().File + " exited right after its handshake"}
		}
		return launch.Handshake{}, err
	case text = <-stdout:
	case err = <-silent:
	}
	plugin.Signal(unix.SIGKILL)
	<-ended
	line, _ := launch.ParseHandshake(text)
	return line, err
}
