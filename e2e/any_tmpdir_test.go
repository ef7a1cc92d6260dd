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
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

func TestEveryKindOfTmpdir(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		b := harness.NewAs(t, uid, 150)
		tf, long, short := terraform(b, harness.LocalFile), b.Tmp, b.Mkdir("short")
		alias, standIn := fmt.Sprintf(`^/tmp/plugin-shim-%d/[0-9a-f]{16}/$`, uid), `^/dev/shm/shim-\d+-tmp-\w{16}$`
		ownShm := sandbox(t, "--tmpfs", "/dev/shm") // and nothing else is writable
		only := func(args ...string) []string { return sandbox(t, append([]string{"--bind", long, long}, args...)...) }
		for name, c := range map[string]struct {
			tmpdir  string
			sandbox []string
			want    string // the host's TMPDIR
		}{
			"short":               {short + "/", nil, "^" + short + "/$"},
			"unset":               {"", nil, "^$"},
			"missing":             {"/missing", ownShm, standIn},
			"not made yet":        {b.Path("new/tmp"), nil, "^" + b.Path("new/tmp") + "$"},
			"a file":              {b.Path("main.tf"), ownShm, standIn},
			"beyond PATH_MAX":     {strings.Repeat("/long", 2000), ownShm, standIn},
			"relative":            {"short", nil, "^" + short + "$"},
			"relative with an @":  {filepath.Base(b.Mkdir("@at")), nil, "^/.*/@at$"},
			"with a bar":          {b.Mkdir("a|grpc|b"), nil, alias},
			"with a newline":      {b.Mkdir("a\nb"), nil, alias},
			"not UTF-8":           {b.Mkdir("a\xffb"), nil, alias},
			"with shell words":    {b.Mkdir("$(x) 'é*"), nil, `\$\(x\) 'é\*$`},
			"read-only":           {short, ownShm, standIn},
			"holds no sockets":    {short, sandbox(t, "--tmpfs", "/dev/shm", "--unshare-ipc", "--mqueue", short), standIn},
			"/tmp is read-only":   {long, only("--tmpfs", "/dev/shm"), "^/dev/shm/plugin-shim-"},
			"the only writable":   {long, only("--unshare-pid", "--proc", "/proc"), `^/proc/\d+/fd/\d+/$`},
			"and a foreign /proc": {long, only("--unshare-pid"), `^/proc/\d+/fd/\d+/$`},
			"no /proc": {
				long, only("--tmpfs", "/dev/shm", "--tmpfs", "/proc", "--remount-ro", "/proc"), "^/dev/shm/plugin-shim-",
			},
		} {
			b.Env = environ.Without(b.Env, "TMPDIR")
			if c.tmpdir != "" {
				b.Setenv("TMPDIR=" + c.tmpdir)
			}
			run := func(argv ...string) harness.Result { return b.Must(slices.Concat(c.sandbox, argv)...) }
			require.Regexp(t, c.want, run(b.Shim(nil, "sh", "-c", `printf %s "$TMPDIR"`)...).Stdout, name)
			warnings := "^$"
			if c.want == standIn {
				warnings = "^shim: warning: temp files go to /dev/shm/.*\nshim: hint: .*\n$"
			}
			require.Regexp(t, warnings, run(b.Shim(nil, tf, "validate")...).Stderr, name)
			require.Contains(t, run(harness.Fake(t), "host", harness.Shim(t), harness.Fake(t), "-once").Stdout,
				"|@plugin-shim-", name)
			b.RequireNoSurvivors()
			run(harness.Shim(t), "wrap", "true") // sweeps after the host's kill
			b.RequireCleanTmp()
		}
	})
}

func TestWhenNothingWorksEachChoiceGivesItsReason(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	tf := terraform(b, harness.LocalFile)
	box := sandbox(t, "--bind", b.Tmp, b.Tmp, "--tmpfs", "/proc", "--remount-ro", "/proc")
	for _, argv := range [][]string{b.Shim(nil, tf, "validate", "-no-color"), {harness.Shim(t), harness.Fake(t)}} {
		r := b.Run(slices.Concat(box, argv)...)
		require.NotZero(t, r.Status)
		for _, reason := range []string{
			"TMPDIR: 150 bytes long, over the limit of 83", "a symlink in /tmp: ",
			"a symlink in /dev/shm: read-only file system",
			"an alias in /proc: /proc/self: no such file", "; /var/tmp: read-only file system", "--tmpfs",
		} {
			require.Contains(t, r.Text(), reason)
		}
	}
	// What needs no directory is not held up for want of one.
	b.Must(slices.Concat(box, b.Shim(nil, tf, "version"))...)
	require.Contains(t, b.Must(slices.Concat(box, fakeHost(b, nil, harness.Fake(t), "-tcp"))...).Stdout, "|tcp|")
}

func TestDirAndSharedTmpReachAPluginWithAStrippedEnvironment(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	dir := b.Mkdir(strings.Repeat("d", 200))
	_, _, plugin := holdHost(b, flags("--dir", filepath.Base(dir)), "-strip", harness.Fake(t))
	resolved, err := filepath.EvalSymlinks(plugin.Tmp)
	require.NoError(t, err)
	require.True(t, strings.HasPrefix(resolved, dir+"/"), resolved)

	host, _, plugin := holdHost(b, flags("--shared-tmp"), harness.Fake(t))
	resolved, err = filepath.EvalSymlinks(plugin.Tmp)
	require.NoError(t, err)
	require.Equal(t, b.Tmp, resolved)
	release(host)
	require.Zero(t, host.Status())
	b.RequireCleanTmp()
}

func TestTheHostsSocketDirIsHonouredWhereItWorks(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	plugin := b.Script("plugin", `echo "$PLUGIN_UNIX_SOCKET_DIR" >sockets; printf %s "$TMPDIR" >tmp`)
	b.Setenv("PLUGIN_UNIX_SOCKET_DIR=" + b.Dir)
	b.Must(harness.Shim(t), plugin)
	require.Equal(t, b.Dir+"\n", b.Read("sockets"))
	b.Setenv("PLUGIN_UNIX_SOCKET_DIR=" + b.Tmp)
	b.Must(harness.Shim(t), plugin)
	require.Equal(t, b.Read("tmp")+"\n", b.Read("sockets"))
}

func TestAnAliasReturnsUnderTheSameName(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	show := b.Shim(nil, "sh", "-c", `printf %s "$TMPDIR"`)
	alias := b.Must(show...).Stdout
	require.NoError(t, os.Remove(strings.TrimSuffix(alias, "/")))
	require.Equal(t, alias, b.Must(show...).Stdout)
	require.DirExists(t, alias)
}

func TestTheRunsTmpdirServesAStrippedEnvironment(t *testing.T) {
	t.Parallel()
	for _, length := range []int{40, 150} {
		b := harness.New(t, length)
		r := b.Must(slices.Concat(sandbox(t, "--bind", b.Tmp, b.Tmp, "--proc", "/proc"),
			fakeHost(b, nil, "-strip", harness.Fake(t)))...)
		require.Empty(t, r.Stderr)
	}
}

// The job runs with a /tmp of its own, which it once wiped.
func TestAJobThatRemovesItsTmpdirRemovesNothingElse(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		b := harness.NewAs(t, uid, 150)
		tf, stage := terraform(b, harness.LocalFile), filepath.Dir(harness.Fake(t))
		box := sandbox(t, "--proc", "/proc", "--tmpfs", "/tmp", "--ro-bind", stage, stage, "--bind", b.Root, b.Root)
		job := b.Shim(nil, "sh", "-ec",
			`mkdir -p "$TMPDIR"; echo key >"$TMPDIR/secret"; `+tf+` validate >&2; rm -rf "$TMPDIR"`)
		for _, tmpdir := range []string{b.Path("not/yet"), "/usr/read-only", b.Tmp} {
			for _, runtimeDir := range []string{"", "/tmp/run"} {
				b.Setenv("TMPDIR="+tmpdir, "XDG_RUNTIME_DIR="+runtimeDir)
				r := b.Must(slices.Concat(box, []string{
					"sh", "-ec", `mkdir /tmp/run; touch /tmp/canary /tmp/run/canary; "$@"; ` +
						`find /tmp -name canary -o -name secret | sort`, "sh",
				}, job)...)
				require.Equal(t, "/tmp/canary\n/tmp/run/canary\n", r.Stdout, tmpdir)
				require.Equal(t, tmpdir == "/usr/read-only", strings.Contains(r.Stderr, "shim: warning: temp files go to"),
					r.Stderr)
			}
		}
	})
}

func TestWhatHasPiledUpDoesNotSlowALaunch(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	plugin := b.Script("plugin", `mktemp >/dev/null`)
	for range 3 {
		b.Must(harness.Shim(t), plugin)
	}
	parent := fmt.Sprintf("%s/shim-%d", b.Tmp, b.UID)
	dirs, err := os.ReadDir(parent)
	require.NoError(t, err)
	require.Len(t, dirs, 1, "each launch of a plugin has the same directory")

	for i := range 3000 { // as the first release left them, and as a plugin's own files
		b.Write(fmt.Sprintf("%s/%06d/file", parent, i), "")
		b.Write(fmt.Sprintf("%s/%s/file%d", parent, dirs[0].Name(), i), "")
	}
	b.Must(harness.Need(t, "strace"), "-f", "-o", "trace", "-e", "trace=openat,getdents64", harness.Shim(t), plugin)
	require.Less(t, strings.Count(b.Read("trace"), "\n"), 400)
}
