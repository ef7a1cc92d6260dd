package shortdir

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

func scratch(t *testing.T) string {
	dir, err := os.MkdirTemp("/tmp", "")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func usePlaces(t *testing.T, dirs ...string) {
	old := places
	places = dirs
	t.Cleanup(func() { places = old })
}

func mkdir(t *testing.T, path string) string {
	require.NoError(t, os.MkdirAll(path, 0o700))
	return path
}

func tmpdir(dir string) Request { return Request{TmpDir: dir} }

func bind(t *testing.T, path string) {
	fd, err := sock.Listen(path, 0)
	require.NoError(t, err)
	require.NoError(t, unix.Close(fd))
}

func requireSame(t *testing.T, a, b string) {
	infoA, err := os.Stat(a)
	require.NoError(t, err)
	infoB, err := os.Stat(b)
	require.NoError(t, err)
	require.True(t, os.SameFile(infoA, infoB))
}

func list(t *testing.T, dir string) []string {
	f, err := os.Open(dir)
	require.NoError(t, err)
	defer func() { _ = f.Close() }()
	names, err := f.Readdirnames(0)
	require.NoError(t, err)
	return names
}

// Saved plans hold alias names. This test must never need to change.
func TestAliasFormatVersion1(t *testing.T) {
	require.Equal(t, []string{"/tmp", "/dev/shm", "/var/tmp"}, places)
	require.Equal(t, fmt.Sprintf("/tmp/plugin-shim-%d/85944171f73967e8", os.Geteuid()), aliasPath("/tmp", "foobar"))
}

// So do the names of private directories and stand-ins.
func TestPrivateNameFormatVersion1(t *testing.T) {
	base := scratch(t)
	p, err := Make(tmpdir(base), "hashicorp/external")
	require.NoError(t, err)
	defer p.Release()
	require.Equal(t, fmt.Sprintf("%s/shim-%d/poarnxmsqdahgslr", base, os.Geteuid()), p.Path)
	require.Equal(t, fmt.Sprintf("shim-%d-tmp-85944171f73967e8", os.Geteuid()), standInName("foobar"))
}

func TestADirectoryAndItsAliasAreRestored(t *testing.T) {
	place := scratch(t)
	usePlaces(t, place)
	long := mkdir(t, scratch(t)+"/"+strings.Repeat("a", 100))
	p, err := Make(tmpdir(long), "p")
	require.NoError(t, err)
	require.False(t, p.Restore())
	require.NoError(t, os.RemoveAll(long+"/"+parentName()))
	require.NoError(t, os.RemoveAll(filepath.Dir(p.Base.Path)))
	require.True(t, p.Restore())
	require.DirExists(t, p.Path)
	p.Release()

	// A later launch knows only the alias, and the run's own TMPDIR.
	require.NoError(t, os.Remove(p.Base.Path))
	again, err := Make(Request{TmpDir: p.Base.Value(), RunTmpDir: long}, "p")
	require.NoError(t, err)
	defer again.Release()
	require.Equal(t, p.Path, again.Path)
}

func TestAnyNameKeepsDataInTheAssignedDirectory(t *testing.T) {
	usePlaces(t, scratch(t))
	rng := rand.New(rand.NewPCG(2, 2))
	pieces := []string{
		"a", "|", "\n", " ", "\xff", "é", "@", "$(x)", "*", "/" + strings.Repeat("long", rng.IntN(60)+1) + "/", "0123456789",
	}
	for range 200 {
		dir := scratch(t) + "/d"
		for range rng.IntN(12) {
			dir += pieces[rng.IntN(len(pieces))]
		}
		p, err := Make(tmpdir(mkdir(t, dir)), "p")
		require.NoError(t, err)
		require.NoError(t, checkName(p.Path, MaxLen))
		requireSame(t, dir, p.Base.Path)
		bind(t, p.Path+"/packer-plugin4294967295")
		p.Release()
		require.Empty(t, list(t, dir))
	}
}

func TestChoicesInOrder(t *testing.T) {
	place, root := scratch(t), scratch(t)
	usePlaces(t, place)
	find := func(req Request) *Name {
		name, err := Find(req)
		require.NoError(t, err)
		t.Cleanup(name.Close)
		return name
	}
	longest := mkdir(t, root+"/"+strings.Repeat("a", MaxLen-len(root)-1))
	long := mkdir(t, longest+"b")

	require.Equal(t, &Name{Path: longest, Choice: AsIs}, find(tmpdir(longest+"//")))
	alias := find(tmpdir(long))
	require.Equal(t, Alias, alias.Choice)
	require.Equal(t, alias.Path, find(tmpdir(longest+"/../"+filepath.Base(long)+"/")).Path, "one directory has one alias")
	require.Equal(t, alias.Path+"/", alias.Value())
	require.NoError(t, alias.Moved())
	standIn := "/" + standInName("/missing")
	require.Equal(t, place+standIn, find(tmpdir("/missing")).Path)
	require.ErrorContains(t, find(tmpdir("/missing")).Moved(), "temp files go to "+place+standIn)
	require.Equal(t, root+standIn, find(Request{TmpDir: "/missing", RuntimeDir: root}).Path)
	requireSame(t, find(Request{TmpDir: "/missing", Spare: long}).Path, long+standIn)
	require.Equal(t, place+"/"+standInName(long), find(Request{TmpDir: long, Group: true}).Path)
	t.Chdir(root)
	require.Equal(t, root, find(tmpdir(".")).Path)

	usePlaces(t, root+"/missing")
	proc := find(tmpdir(long))
	require.Equal(t, ProcAlias, proc.Choice)
	requireSame(t, long, proc.Path)
	_, err := Find(Request{TmpDir: long, Isolated: true})
	require.EqualError(t, err, "no directory can hold a plugin's socket (TMPDIR: 84 bytes long, over the limit of 83; "+
		"a symlink in "+root+"/missing: no such file or directory; an alias in /proc: closed to an isolated plugin; "+
		root+"/missing: no such file or directory); point TMPDIR or --dir at a writable directory, or use --tmpfs")
}

func TestAMoveIsPutDownToTheSameObstacleAtAnyLength(t *testing.T) {
	for want, spoil := range map[string]func(dir string) error{
		"is not this user's alone); to keep them there, point TMPDIR at a directory of your own": func(dir string) error {
			return os.Chmod(mkdir(t, dir+"/"+parentName()), 0o777)
		},
		"(TMPDIR: no such file or directory); to keep them there, point TMPDIR at a writable directory": os.Remove,
	} {
		for _, length := range []int{1, 150} {
			usePlaces(t, scratch(t))
			dir := mkdir(t, scratch(t)+"/"+strings.Repeat("a", length))
			require.NoError(t, spoil(dir))
			p, err := Make(tmpdir(dir), "p")
			require.NoError(t, err)
			assert.ErrorContains(t, p.Base.Moved(), want, length)
			p.Release()
		}
	}
}

func TestAMoveIsPutDownToTheLengthIfNoAliasCanBeMade(t *testing.T) {
	usePlaces(t, "/missing")
	long := mkdir(t, scratch(t)+"/"+strings.Repeat("a", 150))
	name, err := Find(Request{TmpDir: long, Spare: scratch(t), Isolated: true})
	require.NoError(t, err)
	require.Regexp(t, `over the limit of 83\); .* a directory with a short`, name.Moved())
}

func TestAnExplicitDirHasNoSubstitute(t *testing.T) {
	_, err := Make(Request{Dir: scratch(t) + "/missing"}, "p")
	require.ErrorContains(t, err, "(--dir: no such file or directory)")
}

func TestOnlyOldDanglingAliasesArePruned(t *testing.T) {
	place := scratch(t)
	dir := mkdir(t, filepath.Dir(aliasPath(place, "")))
	old := unix.NsecToTimespec(time.Now().Add(-2 * pruneAge).UnixNano())
	for name, target := range map[string]string{
		"old-dangling": "/missing", "old-valid": place, "new-dangling": "/missing",
	} {
		require.NoError(t, os.Symlink(target, dir+"/"+name))
		if strings.HasPrefix(name, "old") {
			require.NoError(t, unix.UtimesNanoAt(unix.AT_FDCWD, dir+"/"+name, []unix.Timespec{old, old},
				unix.AT_SYMLINK_NOFOLLOW))
		}
	}
	require.NoError(t, link(dir+"/fresh", place))
	require.ElementsMatch(t, []string{"old-valid", "new-dangling", "fresh"}, list(t, dir))
	require.EqualError(t, link(dir+"/fresh", "/another"), "its name is taken")
}

func TestSweepTakesOnlyDeadSocketsAndEmptyDirectories(t *testing.T) {
	base, outside := scratch(t), scratch(t)
	live, err := Make(tmpdir(base), "p")
	require.NoError(t, err)
	parent := filepath.Dir(live.Path)
	const killed, useful, linked = "killedkilledkill", "usefulusefulusef", "linkedlinkedlink" // as long as shim's own
	for _, path := range []string{
		live.Path + "/plugin1", outside + "/plugin1", parent + "/proof1~",
		mkdir(t, parent+"/"+killed) + "/plugin1", mkdir(t, parent+"/"+useful) + "/packer-plugin2",
		parent + "/" + useful + "/agent.sock",
	} {
		bind(t, path)
	}
	require.NoError(t, os.WriteFile(parent+"/"+useful+"/plugin3", nil, 0o600))
	require.NoError(t, os.Symlink(outside+"/plugin1", parent+"/"+useful+"/plugin4"))
	require.NoError(t, os.Symlink(outside, parent+"/"+linked))

	Sweep(base, "")
	require.ElementsMatch(t, []string{live.Name, useful, linked}, list(t, parent))
	require.ElementsMatch(t, []string{"agent.sock", "plugin3", "plugin4"}, list(t, parent+"/"+useful))
	require.Equal(t, []string{"plugin1"}, list(t, live.Path))
	require.Equal(t, []string{"plugin1"}, list(t, outside))
	live.Release()
	require.NoDirExists(t, live.Path)
}

// A directory that is never out of use keeps the socket of each launch that is killed.
func TestTheLastLaunchRemovesThousandsOfDeadSockets(t *testing.T) {
	base := scratch(t)
	p, err := Make(tmpdir(base), "p")
	require.NoError(t, err)
	for i := range 3000 {
		bind(t, fmt.Sprint(p.Path, "/plugin", i))
	}
	p.Release()
	require.Zero(t, len(list(t, base)))
}

func TestLaunchesAndSweepsRaceSafely(t *testing.T) {
	base := scratch(t)
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Add(1)
		go func() {
			defer wg.Done()
			for range 300 {
				p, err := Make(Request{Dir: base}, fmt.Sprint(i%3))
				if !assert.NoError(t, err) {
					return
				}
				Sweep(base, "")
				assert.DirExists(t, p.Path)
				p.Release()
			}
		}()
	}
	wg.Wait()
	Sweep(base, "")
	require.Empty(t, list(t, base))
}
