package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// What users have stored with a release has to work with every later one.

// underEveryKey initialises a provider that tries what everyKey gives and what it
// withholds. It returns the policy's flag, and a check of the last apply.
func underEveryKey(b *harness.Box, tf string) (mode []string, check func(what string)) {
	b.Write("given", "given file")
	b.Write("withheld", "made-up")
	b.Mkdir("out")
	b.Setenv("SECRET=made-up")
	b.InitWith(tf, probe("seen",
		`echo "[$(printenv SECRET)] $PROXY, $(cat given withheld 2>/dev/null)"
		touch out/made planted 2>/dev/null; `+reachOut(b)),
		"external")
	return withPolicy(b, fmt.Sprintf(everyKey, harness.Provider(b.T, "external")),
			"match = \"hashicorp/local\"\nconfine = false"), func(what string) {
			require.Equal(b.T, "[] set value, given file\noffline", probed(b, "seen"), what)
			require.NoError(b.T, os.Remove(b.Path("out/made")), what)
			require.NoFileExists(b.T, b.Path("planted"), what)
		}
}

func TestAPolicyFileOfEachReleaseMeansTheSame(t *testing.T) {
	t.Parallel()
	edit := func(b *harness.Box, file, old, replacement string) {
		b.Write(file, strings.Replace(b.Read(file), old, replacement, 1))
	}
	for release, c := range map[harness.Release]struct {
		top     string                                // the keys that it has added to the top of the file
		upgrade func(b *harness.Box, tf, file string) // the changelog's step
	}{
		harness.SecondRelease: {"", func(b *harness.Box, _, file string) {
			edit(b, file, "version = 1", "version = 1\ndenials = 'off'")
		}},
		harness.LastRelease: {"denials = 'stop'\nignore = ['withheld', 'planted']\n", func(b *harness.Box, tf, file string) {
			b.Must(applying(b, flags("--audit", file), tf)...)
			b.Must("rm", "planted", "out/made", "terraform.tfstate")
			edit(b, file, "# withhold", "withhold")
		}},
	} {
		t.Run(string(release), func(t *testing.T) {
			t.Parallel()
			b, tf := harness.New(t, 150), harness.Terraform(t)
			mode, check := underEveryKey(b, tf)
			b.Write(mode[1], c.top+b.Read(mode[1]))
			b.Must(slices.Concat([]string{release.Shim(t), "run"}, mode, []string{tf}, apply)...)
			check("that release")

			// The file still opens, but a variable that it leaves undecided now stops the plugin.
			stopped := b.Run(applying(b, mode, tf)...)
			require.Equal(t, 1, stopped.Status)
			require.Contains(t, stopped.Stderr, "was stopped, as its policy denied the variable SECRET")
			c.upgrade(b, tf, mode[1])
			require.Empty(t, b.Must(applying(b, mode, tf)...).Stderr)
			check("after the upgrade step")

			b.InitWith(tf, strings.Replace(realWork, "hello.txt", "out/hello.txt", 1), "local", "random", "tls")
			example := filepath.Join(harness.Root(), release.Source(t), "packaging/policy.example.toml")
			r := b.Must(applying(b, flags("--policy", b.Write(b.Root+"/example.toml", readFile(t, example))), tf)...)
			require.Empty(t, r.Stderr)
			require.Equal(t, "hello", b.Read("out/hello.txt"))
		})
	}
}

func TestAPlanThatAReleaseSavedStillApplies(t *testing.T) {
	t.Parallel()
	for _, release := range harness.Releases {
		t.Run(string(release), func(t *testing.T) {
			t.Parallel()
			b, tf := harness.New(t, 150), harness.Terraform(t)
			b.InitWith(tf, probe("path", `f=$(mktemp); echo saved >"$f"; printf %s "$f"`)+`resource "local_file" "copy" {
  filename = "copy"
  source   = base64decode(data.external.path.result.out)
}`, "external", "local")
			b.Must(release.Shim(t), "run", tf, "plan", "-out=saved")
			b.Must(b.Shim(nil, tf, "apply", "saved")...)
			require.Equal(t, "saved\n", b.Read("copy"))
		})
	}
}

// A temp path that changed with the release would make each plan replace what stores it.
func TestAProvidersTmpdirHasTheNameThatTheLastReleaseGaveIt(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 150), harness.Terraform(t)
	b.InitWith(tf, probe("tmp", `echo "$TMPDIR"`), "external")
	b.Must(append([]string{harness.Released(t), "run", tf}, apply...)...)
	released := probed(b, "tmp")
	b.Must(applying(b, nil, tf)...)
	require.Equal(t, released, probed(b, "tmp"))
}

// everyKey is a rule with each key that the second release knows, but for confine.
// Users have files like it, so this text must never need to change.
const everyKey = `match = "hashicorp/external"
from = %q
env = ["CLOUD_*"]
set = { PROXY = "set value" }
read = ["~/.cloud", "given"]
write = ["out"]
offline = true`
