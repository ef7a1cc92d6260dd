package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func linkDir(b *harness.Box, name, target string) string {
	dir := b.Mkdir(name)
	require.NoError(b.T, os.Symlink(target, dir+"/terraform"))
	return dir
}

// counting returns a wrapper, and a function that says how often it has run
// since the last call.
func counting(b *harness.Box, name string) (string, func() int) {
	log := b.Path(name + ".log")
	return b.Script(name, fmt.Sprintf(`echo >>%s; exec "$@"`, log)), func() int {
		calls, _ := os.ReadFile(log)
		_ = os.Remove(log)
		return len(calls)
	}
}

func TestEveryWayInWrapsEachLaunchOnce(t *testing.T) {
	t.Parallel()
	b := harness.NewAs(t, harness.Unprivileged(), 150)
	tf, shim := terraform(b, harness.LocalFile), harness.Shim(t)
	wrapper, calls := counting(b, "wrapper")
	b.Setenv("TF_PLUGIN_WRAPPER=" + wrapper)
	b.Must(b.Shim(nil, tf, "validate")...)
	launches := calls()
	require.NotZero(t, launches)

	links, realDir := linkDir(b, "links", shim), filepath.Dir(tf)
	copied := linkDir(b, "copied", b.Write("another-shim", readFile(t, shim)))
	manager := filepath.Dir(b.Write("tfenv/terraform", "#!/usr/bin/env bash\nv=$(cat /dev/null)\n"+tf+` "$@"`))
	compiled := filepath.Dir(b.Write("tenv/terraform", readFile(t, harness.Fake(t))))
	b.Setenv("FAKE_MANAGER=" + b.Script("tenv/tenv", tf+` "$@"`))
	bouncer := filepath.Dir(b.Script("bounce/terraform", `exec terraform "$@"`))
	grower := filepath.Dir(b.Script("grow/terraform", `exec terraform "$@" -no-color`))
	renamed := b.Path("tf-1.3")
	require.NoError(t, os.Link(b.Write("copy", readFile(t, tf)), renamed))
	b.Write("Makefile", "all:\n\tcd . && "+tf+" validate\n")

	for name, c := range map[string]struct {
		path []string
		argv []string
	}{
		"a link":                 {[]string{links, realDir}, []string{"sh", "-c", "terraform validate"}},
		"a link, listed twice":   {[]string{links, links + "/", realDir}, []string{"env", "terraform", "validate"}},
		"links to two copies":    {[]string{links, copied, realDir}, []string{"env", "terraform", "validate"}},
		"a link to a manager":    {[]string{links, manager}, []string{"env", "terraform", "validate"}},
		"a script that returns":  {[]string{links, bouncer, realDir}, []string{"env", "terraform", "validate"}},
		"and adds an argument":   {[]string{links, grower, realDir}, []string{"env", "terraform", "validate"}},
		"run, with a link first": {[]string{links, realDir}, b.Shim(nil, "terraform", "validate")},
		"a version manager":      {[]string{manager}, b.Shim(nil, "terraform", "validate")},
		"a compiled manager":     {[]string{compiled}, b.Shim(nil, "terraform", "validate")},
		"a symlink by any name":  {nil, b.Shim(nil, linkDir(b, "switch", renamed)+"/terraform", "validate")},
		"make":                   {nil, b.Shim(nil, harness.Need(t, "make"))},
		"a script and a link":    {[]string{links, realDir}, b.Shim(nil, "bash", "-c", "(terraform validate) | cat")},
		"run inside run":         {nil, b.Shim(nil, b.Shim(nil, tf, "validate")...)},
		"and env -i between": {
			nil, b.Shim(nil, append([]string{"env", "-i", "CHECKPOINT_DISABLE=1"}, b.Shim(nil, tf, "validate")...)...),
		},
		"--host":             {nil, b.Shim(flags("--host", " TF-1.3 ,"), renamed, "validate")},
		"an unnamed Go host": {nil, b.Shim(nil, renamed, "validate")},
		"an exported port":   {nil, b.Shim(nil, "sh", "-c", "export PLUGIN_MIN_PORT=10000; ls; "+tf+" validate")},
	} {
		b.Setenv("PATH=" + strings.Join(append(c.path, "/usr/bin", "/bin"), ":"))
		require.Empty(t, b.Must(c.argv...).Stderr, name)
		require.Equal(t, launches, calls(), name)
		b.RequireCleanTmp()
	}

	b.Setenv("PATH=" + strings.Join([]string{links, copied, bouncer}, ":"))
	r := b.Run(links + "/terraform")
	require.Equal(t, 127, r.Status)
	require.Contains(t, r.Stderr, "no real terraform is on PATH")
}

func TestAnInnerRunsOwnWrapperWins(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	outer, outerCalls := counting(b, "outer")
	inner, innerCalls := counting(b, "inner")
	b.Must(b.Shim(flags("--wrapper", outer), fakeHost(b, flags("--wrapper", inner), harness.Fake(t))...)...)
	require.Equal(t, [2]int{0, 1}, [2]int{outerCalls(), innerCalls()})
}

func TestAScriptIsTracedOnlyIfItIsALauncherOrIsFollowed(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	traced := func(name string, mode ...string) bool {
		return b.Must(b.Shim(mode, b.Script(name, "grep TracerPid /proc/self/status"))...).Stdout != "TracerPid:\t0\n"
	}
	require.False(t, traced("deploy"))
	require.True(t, traced("deploy", "--follow"))
	require.True(t, traced("deploy", "--wrapper", harness.Shim(t)))
	require.True(t, traced("terraform"))
	require.False(t, traced("terraform", "--no-wrap"))
}

// Snap's terraform is a link to snap, which executes a privileged program.
func TestSnapIsLeftAloneOrRefused(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	link := linkDir(b, "bin", b.Write("snap", readFile(t, "/bin/bash"))) + "/terraform"
	for _, mode := range [][]string{nil, flags("--wrapper", harness.Shim(t))} {
		require.Equal(t, harness.Result{Stdout: "TracerPid:\t0\n"},
			b.Must(b.Shim(mode, link, "-c", "grep TracerPid /proc/$$/status; true")...))
	}
	require.Equal(t, 125, b.Run(b.Shim(flags("--offline=*"), link, "-c", "true")...).Status)
}

func TestUnusualLaunchesAreWrapped(t *testing.T) {
	t.Parallel()
	b := harness.NewAs(t, harness.Unprivileged(), 150)
	fake := harness.Fake(t)
	sealed := b.Write("execute-only", readFile(t, fake))
	require.NoError(t, os.Chmod(sealed, 0o111))
	b.Setenv("BIG=" + strings.Repeat("x", 100<<10))
	for name, args := range map[string][]string{
		"its own file": {"/proc/self/exe"}, "a memfd": {"-memfd", fake}, "execute-only": {sealed},
		"40,000 arguments": append([]string{fake}, strings.Fields(strings.Repeat("a ", 40_000))...),
	} {
		require.Contains(t, b.Must(fakeHost(b, nil, args...)...).Stdout, "|@plugin-shim-", name)
	}
	_, _, plugin := holdHost(b, nil, "-argv0", "another name", fake, "an argument", "")
	require.Equal(t, "another name\x00an argument\x00\x00", readFile(t, fmt.Sprintf("/proc/%d/cmdline", plugin.Pid)))
	require.NotContains(t, readFile(t, fmt.Sprintf("/proc/%d/environ", plugin.Pid)), "SHIM_INTERNAL")

	// A host that is a script, and forks.
	host := b.Write("host.sh", "#!/bin/bash\nPLUGIN_MIN_PORT=1 "+b.Script("plugin", `echo "$TMPDIR" >tmp`)+"\ntrue")
	b.Must(b.Shim(flags("--host", "host.sh"), host)...)
	require.Regexp(t, `/shim-\d+/\w{16}\n`, b.Read("tmp"))
}

func TestA32BitPluginIsWrappedAndSuchAHostIsNot(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	fake32 := crossBuild(b, "linux", "386", "./e2e/fixtures/fake")
	if b.Command(fake32, "wait-all").Run() != nil {
		harness.Skip(t, "%s", "this kernel runs no 386 programs")
	}
	require.Contains(t, b.Must(fakeHost(b, nil, fake32)...).Stdout, "|@plugin-shim-")
	require.Contains(t, b.Must(b.Shim(flags("--host", fake32), fake32, "host", fake32)...).Stderr,
		"is a 32-bit or execute-only program")
}

func TestPathsThatAreNotUTF8ReachEveryProcess(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	dir := b.Mkdir("caf\xe9")
	wrapper, calls := counting(b, dir+"/wrapper")
	b.Must(fakeHost(b, flags("--wrapper", wrapper, "--dir", dir, "--report-file", dir+"/report.json"), harness.Fake(t))...)
	require.Equal(t, 1, calls())
	require.Contains(t, b.Read(dir+"/report.json"), `"launches": 1`)

	policy := b.Write(dir+"/policy.toml", "version = 1\ndenials = \"list\"\n[[plugin]]\nmatch = \"*\"\nread = [\"~\"]\n")
	host := fakeHost(b, flags("--policy", policy), "-log", "log", harness.Fake(t), "script", "cat ~/policy.toml")
	require.Empty(t, b.Must(append([]string{"env", "HOME=" + dir}, host...)...).Stderr)
	require.Contains(t, b.Read("log"), "[[plugin]]")
}
