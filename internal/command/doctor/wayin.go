package doctor

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/command/run"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// hostsOnPath returns what a shell would find for Terraform and OpenTofu, by whether it is a link that
// leads through shim. What a script would do can't be known without running it.
func hostsOnPath() (through, bare []string) {
	for _, name := range []string{"terraform", "tofu"} {
		if _, err := executable.LookUp(name, run.IsAnyShim); err != nil {
			continue // it is not installed, whatever links there are
		}
		if path, _ := executable.LookUp(name, nil); run.LeadsThroughShim(path) {
			through = append(through, path)
		} else {
			bare = append(bare, path)
		}
	}
	return through, bare
}

// checkWrapperVariable says whether TF_PLUGIN_WRAPPER has any effect on a host that is started by its name.
func (e *examiner) checkWrapperVariable() Check {
	check := Check{Name: "TF_PLUGIN_WRAPPER", Status: OK, Detail: e.givenWrapper}
	switch through, bare := hostsOnPath(); {
	case e.givenWrapper == "":
		check.Detail = "not set; it does nothing unless the host is started through shim run or a link to shim"
	case len(bare) > 0:
		check.Status, check.Remedy = Fail, "run: "+envCommand()
		check.Detail = "it is set, but " + bare[0] + " is first on PATH, and is not a link to shim"
		isOther := func(path string) bool { return !run.IsAnyShim(path) }
		if link, err := executable.LookUp(filepath.Base(bare[0]), isOther); err == nil {
			check.Detail += "; something, such as a version manager in ~/.bashrc, has put it before " + link
			check.Remedy = "after that, run: " + envCommand()
		}
	case len(through) == 0:
		check.Status, check.Remedy = Warn, "install one, and then run: "+envCommand()
		check.Detail += "; but neither terraform nor tofu is on PATH"
	default:
		check.Detail += "; used by " + strings.Join(through, " and ")
	}
	return check
}

// envCommand is the line that puts shim's links first on PATH, for the user's shell.
func envCommand() string {
	shim := environ.QuoteWords(os.Args[:1])
	if path, err := executable.LookUp("shim", nil); err == nil && paths.SameFile(path, proc.SelfExe()) {
		shim = "shim"
	}
	if filepath.Base(os.Getenv("SHELL")) == "fish" {
		return shim + " env --fish | source"
	}
	return `eval "$(` + shim + ` env)"`
}
