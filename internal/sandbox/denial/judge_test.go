package denial

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

func watchOf(rules ...policy.Rule) *Supervised {
	p := &Supervised{Name: "x", Dir: "/home/u/project", Home: "/home/u", OwnDir: "/own"}
	for i, rule := range rules {
		where := []string{"outer", "inner"}[i]
		p.Layers = append(p.Layers, Layer{Rule: rule, Where: where, Undecided: []string{"STAGE"}})
	}
	return p
}

func reading(path string) Use {
	return Use{Kind: Read, What: path, Asked: path, Needs: path, Refused: true}
}

func making(path, needs string) Use {
	return Use{Kind: Write, What: path, Asked: path, Needs: needs, Key: "create", Refused: true}
}

func byName(u Use) Use {
	u.ByName = true
	return u
}

func linked(asked string, u Use) Use {
	u.Asked = asked
	return u
}

func TestTheLineThatWouldAllowADenial(t *testing.T) {
	p := watchOf(policy.Rule{
		Denials: policy.List, HasConnect: true,
		Read: []string{"/given/file", "/given/dir"}, Write: []string{"out"}, Links: []string{"/volume/token"},
	})
	dialling := func(what string) Use { return Use{Kind: Connect, What: what, Refused: true} }
	for _, c := range []struct {
		Use
		line, note string
	}{
		{reading("/srv/a"), `read = ["/srv/a"]`, "^$"},
		{reading("/home/u/.aws/config"), `read = ["~/.aws"]`, "^$"},
		{reading("/home/u/.ssh/config"), `read = ["~/.ssh/config"]`, "^$"},
		{reading("/home/u"), `ignore = ["~"]`, `^read = \["~"\] would give it all your files$`},
		{reading("/home/u/project/a"), `read = ["a"]`, "^$"},
		{linked("/given/dir/a", reading("/srv/a")), `read = ["/srv/a"]`, "link, as /given/dir/a"},
		{making("/srv/new", "/srv"), `write = ["/srv"]`, "can change the files of other programs$"},
		{
			making("/home/u/project/a.txt", "/home/u/project"), `write = ["."]`,
			`^the safe way is .* subdirectory, as in out/a.txt, with create = \["out"\]; with "." it can change the config`,
		},
		{making("/home/u/a", "/home/u"), `ignore = ["~/a"]`, `create = \["~/out"\]; write = \["~"\] would give it all`},
		{making("/home/u/.git/index.lock", "/home/u/.git"), `ignore = ["*/.git/*index.lock"]`, "git works without"},
		{making("/srv/r/.git/hooks/a", "/srv/r/.git/hooks"), `ignore = ["/srv/r/.git/hooks/a"]`, "plant a hook"},
		{dialling("b.s3.amazonaws.com:443"), `connect = ["*.amazonaws.com:443"]`, "an attacker's too"},
		{dialling("db.example.test:5432"), `connect = ["db.example.test:5432"]`, "^$"},
		{dialling("/home/u/run/$socket"), `connect = ["~/run/$$socket"]`, "^$"},
		{making("/given/dir/new", "/given/dir"), `create = ["/given/dir"]`, "^$"},
		{making("/srv/dir", "/srv/dir"), `create = ["/srv/dir"]`, "^$"},
		{byName(making("/home/u/project/a.txt", "/home/u/project")), `write = ["a.txt"]`, "^if that name differs"},
		{byName(making("/srv/dir/a.txt", "/srv/dir")), `create = ["/srv/dir"]`, "^$"},
		{reading("/etc/hosts"), `ignore = ["/etc/hosts"]`, "private keys"},
		{making("/home/u/project/out/a", "/home/u/project/out"), `create = ["out"]`, "out appeared"},
		{reading("/given/file"), `read = ["/given"]`, "^/given/file appeared"},
		{reading("/given/dir/deep/a"), `read = ["/given"]`, "^/given/dir appeared"},
		{
			linked("/volume/token", reading("/volume/..2026_01/token")),
			`read = ["/volume"]`, "^/volume/token appeared",
		},
		{Use{Kind: Variable, Names: []string{"KEPT", "STAGE"}, Refused: true}, `env = ["STAGE"]`, "^$"},
	} {
		d, stop := p.Judge(c.Use)
		require.NotNil(t, d, c.What)
		assert.False(t, stop)
		assert.Equal(t, c.line, d.Line())
		assert.Regexp(t, c.note, d.Note, c.What)
	}
}

func TestWhatIsNoDenial(t *testing.T) {
	ignored := []string{"/srv/*.log", "cache/*", "/link", "/odd[name"}
	p := watchOf(policy.Rule{Denials: policy.Stop, Ignore: ignored})
	for _, u := range []Use{
		{Kind: Read, What: "/srv/a", Needs: "/srv/a"},
		{Kind: Variable, Names: []string{"KEPT"}, Refused: true},
		making("/proc/*/comm", "/proc/*/comm"),
		reading("/srv/deep/a.log"), reading("/home/u/project/cache/a/b"),
		linked("/link", reading("/srv/a")), reading("/odd[name"),
	} {
		d, stop := p.Judge(u)
		assert.Nil(t, d, u.What)
		assert.False(t, stop, u.What)
	}
}

func TestTheStrictestPolicyThatDeniedDecides(t *testing.T) {
	list, stop := policy.Rule{Denials: policy.List}, policy.Rule{Denials: policy.Stop}
	off := policy.Rule{Denials: policy.Off}
	for _, c := range []struct {
		outer, inner policy.Rule
		denied       string
		stops        bool
	}{
		{stop, list, "outer", true},
		{list, stop, "inner", true},
		{list, off, "outer", false},
		{policy.Rule{Denials: policy.Stop, Read: []string{"/srv"}}, list, "inner", false},
		{list, policy.Rule{Denials: policy.Stop, Ignore: []string{"*"}}, "outer", false},
	} {
		d, stops := watchOf(c.outer, c.inner).Judge(reading("/srv/a"))
		assert.Equal(t, c.denied, d.Rule)
		assert.Equal(t, c.stops, stops)
	}
}

func TestOnlyTheDeniedSideOfACallIsBlamed(t *testing.T) {
	p := watchOf(policy.Rule{Write: []string{"/out"}})
	own, given, denied := making("/own/a", "/own"), making("/out/a", "/out"), making("/srv/a", "/srv")
	require.Equal(t, []Use{denied}, p.Causes([]Use{own, denied}))
	require.Equal(t, []Use{given}, p.Causes([]Use{own, given}), "/out has been replaced")
}

func TestOnlyTheWorkingDirectoryItselfMayBeListed(t *testing.T) {
	p := watchOf(policy.Rule{Denials: policy.Stop})
	require.True(t, p.ListsPath(reading(p.Dir)))
	for _, u := range []Use{reading(p.Dir + "/modules"), reading(p.Home), making(p.Dir, p.Home)} {
		require.False(t, p.ListsPath(u), u.What)
	}

	underOwnRules := reading(p.Dir)
	underOwnRules.OwnRules = true
	_, stops := p.Judge(underOwnRules)
	require.True(t, stops, "the supervisor does not open it for such a program")

	for _, p.Dir = range []string{p.Home, "/", "/tmp"} {
		require.False(t, p.ListsPath(reading(p.Dir)), p.Dir)
	}
}
