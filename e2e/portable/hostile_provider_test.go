package portable

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// mockSocket listens at a path that the box's user may connect to.
func mockSocket(b *harness.Box, path string) string {
	b.Mkdir(filepath.Dir(path))
	server, err := net.Listen("unix", path)
	require.NoError(b.T, err)
	b.T.Cleanup(func() { _ = server.Close() })
	require.NoError(b.T, os.Chown(path, b.UID, -1))
	return path
}

func TestAPluginCantRedirectTheReport(t *testing.T) {
	t.Parallel()
	const planted = " is a link that a plugin could have made"
	for name, c := range map[string]struct{ plant, refusal string }{
		"a link":                  {"ln -sf ~/notes out/sub/r.json", "r.json" + planted},
		"a link to its directory": {"mv out/sub out/old && ln -s ~ out/sub", "sub" + planted},
		"a named pipe":            {"rm out/sub/r.json && mkfifo out/sub/r.json", "is not a file of its own"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			b.Mkdir("out/sub")
			notes := b.Write(b.Root+"/home/notes", "the user's")
			l := launch{Policy: rule(`write = ["out"]`), Flags: []string{"--report-file", "out/sub/r.json"}, Script: c.plant}
			require.Contains(t, run(b, l).Stderr, "r.json was replaced or removed during the run")

			next := run(b, l)
			require.False(t, next.Started)
			require.Contains(t, next.Stderr, c.refusal)
			require.Equal(t, "the user's", b.Read(notes))
			require.NoFileExists(t, b.Root+"/home/r.json")
		})
	}
}

func TestFromRefusesALinkToANeighbour(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	named := install(b, "hashicorp/x")
	l := launch{Path: named, Policy: rule(`from = ".terraform"`)}
	for neighbour, admitted := range map[string]bool{
		"hashicorp/external": false, "acme/x": false,
		"terraform-provider-external": false, "terraform-provider-x_v1.0.0": true,
	} {
		target := install(b, neighbour)
		if !strings.Contains(neighbour, "/") {
			b.Must("mv", target, ".terraform/")
			target = b.Path(".terraform/" + neighbour)
		}
		b.Must("ln", "-sf", target, named)
		o := run(b, l)
		require.Equal(t, admitted, o.Started, "%s: %s", neighbour, o.Stderr)
		require.Equal(t, !admitted, strings.Contains(o.Stderr, "is a link to another plugin"), o.Stderr)
	}
}

func TestOneRunCantWidenTheNext(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"read", "create"} {
		b := newBox(t)
		b.Write(b.Root+"/home/.ssh/key", "made-up-secret")
		out := b.Mkdir(b.Root + "/out")
		l := launch{Policy: rule(listing, fmt.Sprintf("write = [%q]", out), fmt.Sprintf("%s = [%q]", key, out+"/cache"))}
		l.Script = fmt.Sprintf("cat ~/.ssh/key; rm -rf %[1]s/cache; ln -s ~/.ssh %[1]s/cache", out)
		require.Contains(t, output(b, l), "Permission denied")

		next := run(b, l)
		require.False(t, next.Started, next.Output)
		require.Contains(t, next.Stderr, "/out/cache leads through a link")
	}
}

func TestRunAndDoctorWarnOfARuleThatCanUndoThePolicy(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	b.Write("main.tf", "")
	const warning = "the rule lets a plugin change the configuration, "
	require.Contains(t, run(b, launch{Policy: rule(`write = ["."]`)}).Stderr, warning+"the installed providers")
	require.Contains(t, b.Run(harness.Shim(t), "doctor", "--policy", b.Root+"/policy.toml").Stdout, warning)
	require.NotContains(t, run(b, launch{Policy: rule(`create = ["out"]`)}).Stderr, "lets a plugin change")
}

// Before version 9, Landlock can't close a socket file, so that takes a supervisor.
func TestRunAndDoctorWarnOfAnOpenSocketThatLeadsOut(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	sockets := []string{
		mockSocket(b, b.Root+"/s/docker"), mockSocket(b, b.Root+"/s/podman/podman.sock"), mockSocket(b, b.Root+"/s/agent"),
	}
	b.Setenv("DOCKER_HOST=unix://"+sockets[0], "XDG_RUNTIME_DIR="+b.Root+"/s", "SSH_AUTH_SOCK="+sockets[2])
	for keys, isOpen := range map[string]bool{
		listing: false, `denials = "off"`: landlockVersion(t) < 9, `write = ["../s"]`: true,
		listing + "\nconnect = []": false,
	} {
		o := run(b, launch{Policy: rule(keys, `withhold = ["*"]`), Script: "try connect unix " + sockets[0]})
		require.Equal(t, isOpen, o.Output == "<nil>\n", "%s: %s", keys, o.Output)
		doctor := b.Run(harness.Shim(t), "doctor", "--policy", b.Root+"/policy.toml").Stdout
		for _, socket := range sockets {
			require.Equal(t, isOpen, strings.Contains(o.Stderr, "leaves "+socket+" open"), "%s: %s", keys, o.Stderr)
			require.Equal(t, isOpen, strings.Contains(doctor, "leaves "+socket+" open"), "%s: %s", keys, doctor)
		}
	}
}

func TestAConfinedPluginCantAnnounceAnotherSocket(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	other := mockSocket(b, b.Root+"/s/plugin1")
	policy := b.Write("policy.toml", "version = 1\n[[plugin]]\nmatch = '*'\n")
	for name, script := range map[string]string{
		"by its name":    `echo "1|5|unix|` + other + `|grpc|"`,
		"through a link": `ln -s ` + other + ` "$TMPDIR/plugin2"; echo "1|5|unix|$TMPDIR/plugin2|grpc|"`,
	} {
		r := b.Run(harness.Shim(t), "wrap", "--policy", policy, b.Script("terraform-provider-x", script+"; exec sleep 10"))
		require.Contains(t, r.Text(), "announced a socket that is not its own", name)
		require.NotContains(t, r.Stdout, "|unix|", name)
		require.FileExists(t, other, name)
	}
}

func TestOnlyAVariableThatTheHostAddedIsTakenForItsCookie(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	b.Setenv("ZZ_TOKEN=made-up-secret")
	policy := b.Write("policy.toml", "version = 1\n[[plugin]]\nmatch = '*'\n"+listing)
	plugin := b.Script("plugin", `echo "<$ZZ_TOKEN$COOKIE>"`)
	for last, want := range map[string]string{"ZZ_TOKEN=made-up-secret": "<>", "COOKIE=added": "<added>"} {
		// The shell is the host, and env puts the variables in go-plugin's order.
		host := fmt.Sprintf("env -i %s PLUGIN_MIN_PORT=1 PLUGIN_MAX_PORT=2 %s wrap --policy %s %s; :",
			last, harness.Shim(t), policy, plugin)
		require.Contains(t, b.Run("sh", "-c", host).Text(), want)
	}
}
