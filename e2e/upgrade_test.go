package e2e

import (
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func rebuiltShim(t testing.TB) string {
	return harness.Build(t, "rebuilt/shim", "cmd/shim", "-ldflags=-s -X main.version=other")
}

// installShim puts a copy of a build at bin/shim by rename, as dpkg and rpm do.
func installShim(b *harness.Box, build string) string {
	require.NoError(b.T, os.Rename(b.Write("bin/shim.new", readFile(b.T, build)), b.Path("bin/shim")))
	return b.Path("bin/shim")
}

// packageChanges are what a package manager may do to bin/shim in mid-run.
var packageChanges = map[string]func(b *harness.Box){
	"upgraded":   func(b *harness.Box) { installShim(b, rebuiltShim(b.T)) },
	"downgraded": func(b *harness.Box) { installShim(b, harness.Released(b.T)) },
	"removed":    func(b *harness.Box) { require.NoError(b.T, os.Remove(b.Path("bin/shim"))) },
}

func TestAnApplyAtItsPromptSurvivesAChangeOfThePackage(t *testing.T) {
	t.Parallel()
	for name, change := range packageChanges {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := harness.NewAs(t, harness.Unprivileged(), 150)
			tf := terraform(b, harness.LocalFile)
			wrapper, calls := counting(b, "wrapper")
			host := b.Start(installShim(b, harness.Shim(t)), "run", "--wrapper", wrapper, "--", tf, "apply", "-no-color")
			for !strings.Contains(host.Line(), "Only 'yes' will be accepted") {
			}
			calls()
			change(b)
			_, _ = io.WriteString(host.Input, "yes\n")
			require.Zero(t, host.Status(), &host.Errors)
			require.Empty(t, host.Errors.String())
			require.NotZero(t, calls())
			require.Equal(t, "hello", b.Read("hello.txt"))
		})
	}
}

// afterChange runs a command under bin/shim, once the run has begun and the package has changed.
func afterChange(b *harness.Box, change func(*harness.Box), runFlags []string, argv ...string) *harness.Process {
	run := b.Start(slices.Concat([]string{installShim(b, harness.Shim(b.T)), "run"}, runFlags,
		[]string{"--", "sh", "-c", `echo begun; read -r _; "$@"`, "sh"}, argv)...)
	require.Equal(b.T, "begun", run.Line())
	change(b)
	release(run)
	return run
}

func TestEveryPartOfAConfinedLaunchIsOfTheRunsBuild(t *testing.T) {
	t.Parallel()
	for name, change := range packageChanges {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := harness.NewAs(t, harness.Unprivileged(), 150)
			fake := harness.Fake(t)
			run := afterChange(b, change, append(withPolicy(b, `match = "*"`), "--tmpfs", "--host=fake"),
				fake, "host", "-hold", fake)
			wrapper, plugin := number(t, run.Line()), run.Plugin()
			require.Equal(t, "ok", run.Line())
			supervisor := harness.Watcher(plugin.Pid)
			require.Equal(t, "shim", harness.Proc(wrapper, "Name"))
			require.Equal(t, "shim", harness.Proc(supervisor, "Name"))
			release(run)
			require.Zero(t, run.Status(), &run.Errors)
			require.Empty(t, run.Errors.String())
			b.RequireNoSurvivors()
			b.RequireCleanTmp()
		})
	}
}

func TestWhatStartsShimBelowARunGetsTheRunsBuild(t *testing.T) {
	t.Parallel()
	fake := harness.Fake(t)
	const untraced = "untraced" // as a provisioner is
	inner := "bin/shim run --host=fake -- " + fake + " host " + fake
	for name, c := range map[string]struct{ change, command string }{
		"a run":                      {"upgraded", inner},
		"a run without variables":    {"upgraded", "env -i " + inner},
		"a run inside that":          {"upgraded", "bin/shim run -- " + inner},
		"a link":                     {"upgraded", "PATH=$PWD/links:$PWD/real terraform"},
		"a Go host":                  {"upgraded", goHost(t) + " '' " + fake},
		"a Go host, with no file":    {"removed", goHost(t) + " '' " + fake},
		"a Go host that names shim":  {"removed", goHost(t) + " $PWD/bin/shim " + fake},
		"a Go host that is untraced": {"upgraded", untraced},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := harness.NewAs(t, harness.Unprivileged(), 150)
			linkDir(b, "links", b.Path("bin/shim"))
			b.Script("real/terraform", "exec "+fake+" host "+fake)
			argv := []string{"sh", "-c", c.command}
			if c.command == untraced {
				tf := terraform(b, provisioner("host", `command = "`+goHost(t)+` '' `+fake+`"`))
				argv = append([]string{tf}, apply...)
			}
			run := afterChange(b, packageChanges[c.change], flags("--wrapper=/usr/bin/env", "--host=fake"), argv...)
			output, _ := io.ReadAll(run.Output)
			require.Zero(t, run.Status(), "%s%s", output, &run.Errors)
			require.Contains(t, string(output), "|unix|")
			require.Empty(t, run.Errors.String())
		})
	}
}

func TestAConfinedWrapperScriptMayCallTheUpgradedShim(t *testing.T) {
	t.Parallel()
	b := harness.NewAs(t, harness.Unprivileged(), 150)
	fake, wrapper := harness.Fake(t), b.Script("wrapper", "exec "+b.Path("bin/shim")+` wrap "$@"`)
	run := afterChange(b, packageChanges["upgraded"],
		append(withPolicy(b, `match = "*"`), "--wrapper", wrapper, "--host=fake"), fake, "host", fake)
	require.Zero(t, run.Status(), &run.Errors)
	require.Empty(t, run.Errors.String())
}

// Stow, Nix profiles and version managers upgrade by pointing a link at another file.
func TestARunKeepsItsBuildWhenALinkToShimIsSwitched(t *testing.T) {
	t.Parallel()
	b, fake := harness.New(t, 150), harness.Fake(t)
	require.NoError(t, os.Symlink(harness.Shim(t), b.Path("current")))
	script := `ln -sf "$0" current; ./current run -- ./current run --host=fake -- "$1" host "$1"`
	r := b.Must("./current", "run", "--wrapper=/usr/bin/env", "--", "sh", "-ec", script, rebuiltShim(t), fake)
	require.Contains(t, r.Stdout, "|@plugin-shim-")
	require.Empty(t, r.Stderr)
}

func TestAKeeperCleansUpAfterShimWasRemoved(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	wrapper := b.Start(installShim(b, harness.Shim(t)), "wrap", harness.Fake(t))
	socket := wrapper.Plugin().Socket
	packageChanges["removed"](b)
	require.NoError(t, wrapper.Process.Kill())
	harness.Eventually(t, "the plugin's socket is removed", func() bool { return !exists(socket)() })
}
