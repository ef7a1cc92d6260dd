package doctor

import (
	"debug/buildinfo"
	"os"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/environ"
	"github.com/plugin-shim/plugin-shim/internal/handshake"
	"github.com/plugin-shim/plugin-shim/launcher"
)

// trialLimit bounds one plugin's trial.
const trialLimit = 10 * time.Second

// providerVersions are the protocols of Terraform since 0.15.4, and OpenTofu.
const providerVersions = "5,6"

// hostEnv is what Terraform and TFLint set for a plugin. The cookies are
// constants of their plugin libraries, not secrets.
var hostEnv = []string{
	environ.MinPort + "=10000", "PLUGIN_MAX_PORT=25000",
	"TF_PLUGIN_MAGIC_COOKIE=d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2",
	"TFLINT_RULESET_PLUGIN=5adSn1bX8nrDfgBqiAqqEkC6OE1h3iD8SqbMc5UUONx8x3xCF0KlPDsBRNDjoYDP",
}

func (v Visit) examinePlugin(p *Plugin) {
	file := diagnose.Inspect(p.Path)
	p.Format, p.Machine, p.Loader = string(file.Format), file.Machine, file.Loader
	if file.Format == diagnose.ELF {
		p.GoPlugin = goPluginVersion(p.Path)
	}
	isProvider := strings.HasPrefix(p.Name, "terraform-provider-")
	if file.Missing && file.LinkTarget != "" && isProvider {
		p.Check = missing(p.Name, p.Path, "is a dangling link to "+file.LinkTarget).Check
		return
	}

	cmd := &exec.Cmd{Path: p.Path, Env: environ.With(os.Environ(), hostEnv...)}
	if isProvider {
		cmd.Env = append(cmd.Env, environ.Versions+"="+providerVersions)
	}
	line, err := v.trial(cmd, p.Name)
	switch {
	case err == nil:
		p.Protocol = line.App
		p.Status, p.Detail = OK, "healthy: it starts, and offers protocol "+line.App
		if wrong := diagnose.WrongVersion(p.Name, line.App, providerVersions); wrong != nil && isProvider {
			p.Check = problem(p.Name, Fail, wrong)
			if line.App == "4" && !strings.Contains(p.Path, "/providers/") {
				p.Status, p.Detail, p.Remedy = Warn, "it starts, but its protocol 4 suits only Terraform 0.11 and older", ""
			}
		}
	case strings.Contains(err.Error(), "load any plugins automatically"): // go-plugin's answer to a wrong cookie
		p.Status, p.Detail = Warn, "it runs, but answers only its own host's magic cookie"
		p.Remedy = "export that variable to try it as far as the handshake"
	case strings.HasPrefix(p.Name, "packer-plugin-") && strings.Contains(err.Error(), "exited with status"):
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

// trial launches a plugin as a wrapper would, and kills it at its handshake.
func (v Visit) trial(cmd *exec.Cmd, name string) (handshake.Line, error) {
	stdout := make(firstLine, 1)
	cmd.Stdout = stdout
	opts := v.Settings.Options(cmd.Env)
	opts.Helper, opts.Wrapper = v.Self, v.Wrapper
	plugin, err := launcher.Start(cmd, opts)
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
			err = &diagnose.Finding{Cause: name + " exited right after its handshake"}
		}
		return handshake.Line{}, err
	case text = <-stdout:
	case <-time.After(trialLimit):
		err = diagnose.Silent(name, trialLimit, "")
	}
	plugin.Signal(unix.SIGKILL)
	<-ended
	line, _ := handshake.Parse(text)
	return line, err
}

func goPluginVersion(path string) string {
	info, err := buildinfo.ReadFile(path)
	if err != nil {
		return ""
	}
	for _, dep := range info.Deps {
		if dep.Path == "github.com/hashicorp/go-plugin" {
			if dep.Replace != nil {
				return dep.Replace.Version
			}
			return dep.Version
		}
	}
	return ""
}
