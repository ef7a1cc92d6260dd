package e2e

import (
	"debug/buildinfo"
	"debug/elf"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
)

func TestMisuseGetsALineAHintAndItsStatus(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	require.NoError(t, os.Chmod(b.Write("plain", "#!/bin/sh\n"), 0o644))
	for _, c := range []struct {
		args   string
		status int
		says   string
	}{
		{"", 125, "no command given"},
		{"frobnicate", 125, `unknown command "frobnicate"`},
		{"wrap terraform plan", 125, "shim run -- terraform plan"},
		{"wrap /usr/bin/tofu plan", 125, "is a host, not a plugin"},
		{"terraform0.0.1 plan", 127, "is not on PATH"},
		{"env zsh", 125, "env takes only --fish or --github"},
		{"env --fish --github", 125, "env takes only --fish or --github"},
		{"--tmpfs run true", 125, "flags follow run"},
		{"help frobnicate", 125, `no help for "frobnicate"`},
		{"run", 125, "run needs a host"},
		{"wrap", 125, "wrap needs a plugin"},
		{"run --nope true", 125, "unknown flag --nope"},
		{"doctor --nope", 125, "unknown flag --nope"},
		{"run --dir", 125, "no value given for --dir"},
		{"run --transport tcp true", 125, `"tcp" is not abstract, path or direct`},
		{"run --log loud true", 125, `"loud" is not trace`},
		{"run --tmpfs=maybe true", 125, `"maybe" is not true or false`},
		{"run --tmpfs true -- terraform apply", 125, "write --tmpfs=true"},
		{"run --offline [ true", 125, "malformed"},
		{"run --offline a/b/c/d true", 125, "neither a source address"},
		{"run --policy missing.toml true", 125, "missing.toml can't be read"},
		{"run --report-file /missing/r.json true", 125, "the report can't be written"},
		{"run --report-file /dev/stdout true", 125, "not a file of its own"},
		{"run --wrapper 'x true", 125, "unfinished quote"},
		{"run --no-wrap --offline x true", 125, "nothing to enforce"},
		{"run --no-wrap --wrapper env true", 125, "contradicts"},
		{"run --tmpfs --shared-tmp true", 125, "can't be combined"},
		{"run --tmpfs --keep-orphans true", 125, "can't be combined"},
		{"run --dir /missing true", 125, "--dir: no such file or directory"},
		{"wrap --host x true", 125, "a flag of run, not of wrap"},
		{"run missing", 127, `"missing" is not on PATH`},
		{"run --wrapper missing true", 127, `the wrapper "missing" is not on PATH`},
		{"run --wrapper ~/x true", 127, "no shell expands"},
		{"./missing", 127, "./missing does not exist"},
		{"run ./plain", 126, "no execute bit"},
		{"run --wrapper ./plain true", 126, "no execute bit"},
		{"./plain", 126, "no execute bit"},
	} {
		r := b.Run(append([]string{harness.Shim(t)}, strings.Fields(c.args)...)...)
		require.Equal(t, c.status, r.Status, c.args)
		require.Regexp(t, "^shim: .*\nshim: hint: .*\n$", r.Stderr, c.args)
		require.Contains(t, r.Stderr, c.says)
	}
	b.RequireCleanTmp()
}

func TestFlagsBeatVariablesAndBothForgiveTyping(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	b.Setenv("SHIM_TRANSPORT= Direct\r\n", "SHIM_SHARED_TMP=Yes ", "SHIM_LOG=OFF", "SHIM_DIR="+b.Mkdir("d")+"/\r",
		"SHIM_OFFLINE= , ")
	_, plugin := b.Wrap(nil)
	require.Equal(t, harness.Plugin{Address: plugin.Socket, Pid: plugin.Pid, Tmp: b.Tmp, Socket: plugin.Socket}, plugin)

	b.Setenv("SHIM_TRANSPORT=nonsense")
	require.Contains(t, b.Run(harness.Shim(t), "run", "true").Stderr, "SHIM_TRANSPORT: ")
	_, plugin = b.Wrap(flags("--transport=ABSTRACT", "--shared-tmp=false"))
	require.True(t, strings.HasPrefix(plugin.Address, "@") && strings.HasPrefix(plugin.Tmp, b.Path("d")), plugin)
}

func TestHelpAndTheReferenceNameEverySetting(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	help := b.Must(harness.Shim(t), "run", "--help").Stdout
	reference := readFile(t, harness.Root()+"/docs/reference.md")
	for _, f := range options.Flags {
		require.Regexp(t, `--`+f.Name+`\b.*\n.*\[`+f.Env+`\]`, help)
		require.Regexp(t, "\\| `--"+f.Name+`\b.*`+f.Env, reference)
	}
	require.Regexp(t, `^shim \S+\n$`, b.Must(harness.Shim(t), "version").Stdout)
}

func TestEachCommandHasItsOwnHelp(t *testing.T) {
	t.Parallel()
	b, shim := harness.New(t, 40), harness.Shim(t)
	overview := b.Must(shim, "--help")
	require.Equal(t, overview, b.Must(shim, "help"))
	require.Less(t, strings.Count(overview.Stdout, "\n"), 24, "it fits on one screen")
	for _, command := range []string{"run", "env", "wrap", "doctor"} {
		require.Contains(t, overview.Stdout, "\n  shim "+command+" ")
		help := b.Must(shim, command, "--help")
		require.Regexp(t, "^Usage: shim "+command+" ", help.Stdout)
		require.Empty(t, help.Stderr)
		require.Equal(t, help, b.Must(shim, command, "-h"))
		require.Equal(t, help, b.Must(shim, "help", command))
		require.Contains(t, b.Run(shim, command, "--nope").Stderr, "hint: see 'shim "+command+" --help'")
	}
}

func TestTheBinaryIsSmallStaticAndSelfSufficient(t *testing.T) {
	t.Parallel()
	shim, fake := harness.Shim(t), harness.Fake(t)
	require.LessOrEqual(t, len(readFile(t, shim)), 37<<18, "9.25 MiB, of which TLS takes a quarter")
	file, err := elf.Open(shim)
	require.NoError(t, err)
	require.Nil(t, file.Section(".interp"))
	require.NoError(t, file.Close())
	info, err := buildinfo.ReadFile(shim)
	require.NoError(t, err)
	require.NotContains(t, info.String(), "go-plugin")

	// No shell, library, HOME, /proc or network; a renamed copy.
	b := harness.NewAs(t, harness.Unprivileged(), 150)
	r := b.Must(harness.Need(t, "bwrap"), "--unshare-all", "--clearenv", "--dev", "/dev",
		"--ro-bind", shim, "/renamed", "--ro-bind", fake, "/fake",
		"--bind", b.Tmp, b.Tmp, "--setenv", "TMPDIR", b.Tmp, "/renamed", "run", "--host", "fake", "/fake", "host", "/fake")
	require.Regexp(t, `(?s)\|@plugin-shim-.*\nok\n$`, r.Stdout)
}

func TestOtherArchitecturesRunAsNoWrap(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	run := []string{harness.Need(t, "qemu-riscv64"), crossBuild(b, "linux", "riscv64", "./cmd/shim"), "run"}
	r := b.Must(append(run, terraform(b, harness.LocalFile), "validate")...)
	require.Contains(t, r.Stderr, "going on as --no-wrap: plugins can't be intercepted on riscv64")
	require.Equal(t, 125, b.Run(append(run, "--offline", "*", "true")...).Status)
}
