package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

const unrecognized = "Unrecognized remote plugin message"

// installed lays out what the packages hold in the box, and returns the line with which a login shell reads it.
// The box's PATH gets shim, and then dirs.
func installed(b *harness.Box, dirs ...string) (login string) {
	prefix := b.Path("usr")
	b.Write("usr/bin/shim", readFile(b.T, harness.Shim(b.T)))
	b.Must(harness.Root()+"/packaging/furnish", prefix, prefix, b.Path("etc"))
	b.Setenv("PATH=" + strings.Join(append(append([]string{prefix + "/bin"}, dirs...), "/usr/bin", "/bin"), ":"))
	return ". " + b.Path("etc/profile.d/plugin-shim.sh") + "\n"
}

func TestEachWayInLetsTheHostPlan(t *testing.T) {
	t.Parallel()
	harness.EachHost(t, func(t *testing.T, host string) {
		b, name := harness.New(t, 150), filepath.Base(host)
		b.Init(host, harness.Require("local")+harness.LocalFile, harness.LocalProvider(t))
		login, plan := installed(b, filepath.Dir(host)), name+" plan -no-color"
		const set = "export TF_PLUGIN_WRAPPER=$PWD/usr/bin/shim\n"

		require.Contains(t, b.Run("sh", "-ec", login+plan).Text(), unrecognized, "without the variable")
		r := b.Run("sh", "-ec", set+"shim doctor")
		require.Equal(t, 1, r.Status)
		require.Contains(t, r.Text(), host+` is first on PATH, and is not a link to shim hint: run: eval "$(shim env)"`)

		for _, script := range []string{
			login + set + plan + "; shim doctor", set + `eval "$(shim env)"; ` + plan + "; shim doctor",
			`eval "$(shim env)"; ` + login + plan, "shim " + plan, "shim " + host + " plan",
		} {
			require.Contains(t, b.Must("sh", "-ec", script).Stdout, "1 to add", script)
		}
	})
}

func TestWithoutTheVariableTheHostIsAsBefore(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 40), harness.Terraform(t)
	login := installed(b, filepath.Dir(tf))
	b.Setenv("TF_PLUGIN_WRAPPER= ")
	// The console waits for its input, and says what it has read once it is the real host.
	started := func(script string) (args, env, tracer string) {
		b.Must("sh", "-c", "rm -f input; mkfifo input")
		host := b.Start("bash", "-c", script+"terraform console -var 'a= b' <>input & echo $!; read -r _; kill -9 $!")
		pid := host.Line()
		harness.Eventually(t, "the same process is the host", func() bool {
			exe, _ := os.Readlink("/proc/" + pid + "/exe")
			env, _ := os.ReadFile("/proc/" + pid + "/environ")
			return exe == tf && len(env) > 0
		})
		defer func() { release(host); host.Status() }()
		return readFile(t, "/proc/"+pid+"/cmdline"), readFile(t, "/proc/"+pid+"/environ"),
			harness.Proc(number(t, pid), "TracerPid")
	}
	b.Write("main.tf", `variable "a" {}`)
	bareArgs, bareEnv, _ := started("")
	args, env, tracer := started(login)
	assert.Equal(t, bareArgs, args)
	assert.Equal(t, "0", tracer)
	links := b.Path("usr/lib/plugin-shim/optional/terraform")
	assert.Equal(t, strings.Replace(bareEnv, "\x00PATH=", "\x00PATH="+links+":", 1), env)
}

func TestWithoutTheVariableAScriptIsAsBefore(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	login := installed(b, b.Mkdir("front"), b.Mkdir("real"))
	b.Script("real/terraform", `echo "$0" "$@"; env | sort; exit 3`)
	const next = `IFS=:; for dir in $PATH; do [ ! -x $dir/terraform ] || [ $dir/terraform = $0 ] || break; done; `
	b.Script("manager/terraform", next+`case $dir in */front) dir=real; esac; echo manager; exec $dir/terraform "$@"`)
	for name, c := range map[string]struct{ front, after string }{
		"a script":                   {front: "#!/bin/sh\nexec real/terraform \"$@\""},
		"one without a #! line":      {front: "echo ran; exit 4"},
		"one that searches PATH":     {front: "#!/bin/sh\n" + next + `echo front; exec $dir/terraform "$@"`},
		"a manager that comes first": {front: "#!/bin/sh\nexec real/terraform \"$@\"", after: "PATH=$PWD/manager:$PATH\n"},
	} {
		b.Write("front/terraform", c.front)
		command := c.after + "terraform plan 'a b'"
		assert.Equal(t, b.Run("sh", "-c", command), b.Run("sh", "-c", login+command), name)
	}
}

func TestAnOptionalLinkNeverPassesOverIsolation(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	b.Script("real/terraform", "grep -c 'TracerPid:.[1-9]' /proc/$$/status")
	login := installed(b, b.Path("real"))
	policy := withPolicy(b, `match = "*"`)[1]
	for _, setting := range []string{"SHIM_POLICY=" + policy, "SHIM_OFFLINE=x", "SHIM_TMPFS=1", "SHIM_AUDIT=draft.toml"} {
		assert.Equal(t, "1\n", b.Run("sh", "-c", login+setting+" terraform").Stdout, setting)
	}
	for _, setting := range []string{"SHIM_POLICY=", "SHIM_POLICY=missing"} {
		assert.Equal(t, 125, b.Run("sh", "-c", login+setting+" terraform").Status, setting)
	}
}

func TestAProvisionersHostKeepsTheRunsWrapper(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	tf := terraform(b, provisioner("inner", `command = "SHIM_LOG=debug terraform validate 2>log"`))
	b.Must("sh", "-ec", installed(b, filepath.Dir(tf))+"TF_PLUGIN_WRAPPER=shim terraform apply -auto-approve")
	assert.Contains(t, b.Read("log"), "redirecting a plugin")
}

func TestTheProfileAddsOnlyInstalledHostsOnceAndStartsNothing(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	b.Script("real dir/tofu", "echo real")
	b.Mkdir("real dir/packer")
	login := installed(b)
	links, path := b.Path("usr/lib/plugin-shim/optional/tofu"), b.Path("real dir")+":"+b.Path("usr/lib/plugin-shim/bin")
	strace := []string{harness.Need(t, "strace"), "-o", "calls", "-e", "trace=process", "-E", "PATH=" + path}
	for _, shell := range [][]string{{"dash"}, {"bash"}, {"zsh", "-f"}, {"busybox", "sh"}} {
		script := "set -eu; terraform() { :; }\n" + login + login + `echo "$PATH" "${_shim_link-}"`
		r := b.Must(append(append(append(strace, harness.Need(t, shell[0])), shell[1:]...), "-c", script)...)
		assert.Equal(t, harness.Result{Stdout: links + ":" + path + " \n"}, r, shell)
		assert.NotRegexp(t, "clone|fork", b.Read("calls"), shell)
	}
	fish := "source usr/share/fish/vendor_conf.d/plugin-shim.fish; "
	script := fish + fish + "string join : $PATH"
	assert.Equal(t, links+":"+path+"\n",
		b.Must("env", "PATH="+path, harness.Need(t, "fish"), "--no-config", "--login", "-c", script).Stdout)

	// A .deb's file in /etc stays until the package is purged, and a shell may remember where a command was.
	b.Setenv("PATH=" + b.Path("real dir") + ":/usr/bin:/bin")
	r := b.Must("bash", "-ec", login+"tofu; rm -r usr; tofu")
	assert.Equal(t, harness.Result{Stdout: "real\nreal\n"}, r)
	assert.Equal(t, b.Must("sh", "-c", "env"), b.Must("sh", "-ec", login+"env"))
}

func TestDoctorNamesAVersionManagerThatComesFirst(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	b.Script("real/terraform", "true")
	manager := b.Script("manager/terraform", "true")
	setUp := installed(b, b.Path("real")) + "export TF_PLUGIN_WRAPPER=shim PATH=$PWD/manager:$PATH\n"
	r := b.Run("sh", "-ec", setUp+"shim doctor")
	require.Equal(t, 1, r.Status)
	assert.Regexp(t, manager+` is first on PATH.*version manager.*after that, run: eval "\$\(shim env\)"`, r.Text())
	assert.Contains(t, b.Run("sh", "-ec", setUp+"SHELL=/bin/fish shim doctor").Stdout, "shim env --fish | source")
	b.Must("sh", "-ec", setUp+`eval "$(shim env)"; shim doctor`)

	b.Script(manager, "# Put shim run before this script.\nexec real/terraform")
	assert.Equal(t, 1, b.Run("sh", "-ec", setUp+"shim doctor").Status, "a script's text proves nothing")
}

func TestShimEnvQuotesAndAddsNothingTwice(t *testing.T) {
	t.Parallel()
	b := harness.NewAs(t, harness.Unprivileged(), 40)
	const odd = `it's $(touch ran) \\ "a" *`
	shim := b.Write(odd+"/bin/shim", readFile(t, harness.Shim(t)))
	b.Script(odd+"/bin/tofu", "grep -c 'TracerPid:.[1-9]' /proc/$$/status")
	path := filepath.Dir(shim) + ":/usr/bin:/bin"
	b.Setenv("HOME="+b.Mkdir(odd), "PATH="+path)

	links := strings.TrimSuffix(b.Must(shim, "env", "--github").Stdout, "\n")
	assert.Equal(t, []string{"tofu"}, harness.Tree(links), "a host that is not installed gets no link")
	const posix = `eval "$(shim env)"; PATH=/first:$PATH; eval "$(shim env)"; eval "$(shim env)"; printenv PATH; tofu`
	const fish = `shim env --fish | source; set -p PATH /first; shim env --fish | source; printenv PATH; tofu`
	for shell, script := range map[string]string{"dash": posix, "bash": posix, "zsh": posix, "fish": fish} {
		assert.Equal(t, links+":/first:"+path+"\n1\n", b.Must(harness.Need(t, shell), "-c", script).Stdout, shell)
	}
	assert.NoFileExists(t, b.Path("ran"))
}

func TestShimEnvNeedsNoHomeButFailsWithoutAHost(t *testing.T) {
	t.Parallel()
	b := harness.NewAs(t, harness.Unprivileged(), 40)
	b.Setenv("PATH=" + b.Mkdir("real") + ":" + filepath.Dir(harness.Shim(t)))
	r := b.Run("/bin/sh", "-ec", `eval "$(shim env)"; echo went on`)
	assert.Equal(t, 1, r.Status)
	assert.Empty(t, r.Stdout)
	assert.Contains(t, r.Stderr, "no host is on PATH")

	b.Script("real/terraform", "echo real")
	for _, home := range []string{"", "/", b.Mkdir("a:b")} {
		b.Setenv("HOME=" + home)
		r := b.Must("/bin/sh", "-ec", `eval "$(shim env)"; command -v terraform; terraform`)
		assert.Regexp(t, "^"+b.Tmp+"/.*/terraform\nreal\n$", r.Stdout, home)
	}
	require.NoError(t, os.Chmod(b.Tmp+"/"+harness.Tree(b.Tmp)[0], 0o777))
	assert.Contains(t, b.Run(harness.Shim(t), "env").Stderr, "is not this user's alone")
}

func TestTheLinksOfTwoInstallsDoNotMixBuilds(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	login := installed(b, filepath.Dir(terraform(b, harness.LocalFile)))
	script := login + `eval "$(` + rebuiltShim(t) + ` env)"; TF_PLUGIN_WRAPPER=$PWD/usr/bin/shim terraform validate`
	assert.Empty(t, b.Must("sh", "-ec", script).Stderr)
}
