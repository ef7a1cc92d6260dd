//go:build packaging

package packaging

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestTheSourceTarballBuildsOfflineAndInstalls(t *testing.T) {
	t.Parallel()
	b := developer(t)
	b.Must("tar", "-xzf", sourceTarball(t), "-C", b.Mkdir("source"), "--strip-components=1")
	b.Setenv("GOMODCACHE="+b.Mkdir("no-modules"), "GOPROXY=off", "GOFLAGS=")
	offline := []string{harness.Need(t, "bwrap"), "--dev-bind", "/", "/", "--unshare-net"}
	makeIn := []string{harness.Need(t, "make"), "-C", "source"}
	b.Must(slices.Concat(offline, makeIn)...)

	b.Setenv("PATH=" + b.Mkdir("no-go") + ":/usr/bin:/bin")
	b.Script("no-go/go", "exit 1") // as under sudo
	b.Must(slices.Concat([]string{"sh", "-c", `umask 077; "$@"`, "sh"}, makeIn,
		[]string{"install", "PREFIX=/usr", "DESTDIR=" + b.Path("staged root")})...)
	want := filesAtAFixedPrefix("share/zsh/site-functions/_shim", "share/doc/plugin-shim/LICENSE")
	for i := range want {
		want[i] = strings.TrimSuffix(want[i], ".gz") // the packager compresses the man page
	}
	assert.ElementsMatch(t, want, lines(b.Must("find", "staged root/usr", "!", "-type", "d", "-printf", `%M %P\n`).Stdout))
	assert.Empty(t, b.Must("find", "staged root", "-type", "d", "!", "-perm", "755").Stdout)
	assert.Equal(t, read(t, "profile.sh"), b.Read("staged root/etc/profile.d/plugin-shim.sh"))

	b.Must(append(makeIn, "install", "PREFIX="+b.Path("opt"))...)
	mainJob(t, b.Path("opt"))
	apply(t, project(t), ". "+b.Path("opt/etc/profile.d/plugin-shim.sh")+"; TF_PLUGIN_WRAPPER=env terraform")
}
