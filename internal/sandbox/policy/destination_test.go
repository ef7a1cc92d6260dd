package policy

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var spellings = map[string]string{
	" STS.Amazonaws.com.:443 ": "sts.amazonaws.com:443", "*.Example.com": "*.example.com", "db_1:05432": "db_1:5432",
	"[::ffff:10.0.0.5]:5432": "10.0.0.5:5432", "::ffff:10.0.0.0/104": "10.0.0.0/8", "10.0.0.0/8:22": "10.0.0.0/8:22",
	"10.0.0.5/32": "10.0.0.5", "[0::1]:8200": "[::1]:8200", "[::1]": "::1", "[FD00::/8]:443": "[fd00::/8]:443",
	"/run//Docker.sock": "/run/Docker.sock", "*": "*",
}

func TestParseGivesOneSpelling(t *testing.T) {
	for text, want := range spellings {
		got, err := ParseDestination(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got)
	}
}

func TestParseNamesTheRightSpelling(t *testing.T) {
	for text, want := range map[string]string{
		"https://me:secret@Example.com/v1": `write "example.com:443"`, "tcp://10.0.0.5:22": `write "10.0.0.5:22"`,
		"unix:///run/docker.sock": `"/run/name.sock"`,
	} {
		_, err := ParseDestination(text)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
	}
	for _, text := range []string{
		"", ".", "*:443", "*example.com", "a.*.com", "a..b", "a:0", "a:65536", "a:https", "a:", ":1", "a/b", "a b",
		"127.1", "010.0.0.1", "0x7f000001", "10.0.0.5/8", "10.0.0.0/33", "::ffff:0.0.0.0/8", "fe80::1%lo", "@abstract",
		"bücher.example",
	} {
		_, err := ParseDestination(text)
		assert.ErrorContains(t, err, `write "example.com:443"`, text)
	}
}

func FuzzParse(f *testing.F) {
	for text := range spellings {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		canonical, err := ParseDestination(text)
		if err != nil || strings.HasPrefix(canonical, "/") {
			return
		}
		again, err := ParseDestination(canonical)
		require.NoError(t, err)
		require.Equal(t, canonical, again)
		if e, ok := parseEntry(canonical); ok && e.name == "" {
			first := netip.PrefixFrom(e.addresses.Addr(), e.addresses.Addr().BitLen())
			require.True(t, Destinations{canonical}.Allows(entry{addresses: first, port: e.port}.String()))
		} else if ok {
			allowsItself := Destinations{canonical}.Allows(strings.TrimPrefix(canonical, "*."))
			require.True(t, allowsItself != strings.HasPrefix(e.name, "*."))
		}
	})
}

func TestWhatAListAllows(t *testing.T) {
	l := Destinations{"a.test:443", "*.b.test", "10.0.0.0/8:22", "::1", "/run/a.sock"}
	star := Destinations{"*", "127.0.0.1:80"}
	for _, c := range []struct {
		lists           ConnectLists
		allows, refuses string
	}{
		{ConnectLists{l}, "a.test A.test.:443 x.y.b.test:1 [::ffff:10.1.2.3]:22 [::1]:9 /run/a.sock",
			"b.test 10.1.2.3 a.test:22 b.test:22 xb.test:22 .b.test:22 c.test/.b.test:22 10.1.2.3:23 /run/b.sock *"},
		{ConnectLists{star}, "c.test:1 192.0.2.1:1 127.0.0.1:80 * localhost",
			"127.0.0.1:81 0.0.0.0:80 169.254.169.254:80 [fe80::1%lo]:80 /run/a.sock @a " +
				"LocalHost.:81 a.localhost:81 metadata.google.internal:80 instance-data:80"},
		{ConnectLists{{"localhost:80"}}, "localhost:80 127.0.0.1:80 [::1]:80", "127.0.0.1:81 127.0.0.2:80"},
		{ConnectLists{l, star}, "a.test:443 10.0.0.1:22", "* c.test:1 [::1]:9 /run/a.sock"},
		{ConnectLists{}, "127.0.0.1:1 *", ""},
		{ConnectLists{{}}, "", "a.test:443"},
	} {
		for what := range strings.FieldsSeq(c.allows) {
			assert.True(t, c.lists.Allows(what), "%s %s", c.lists, what)
		}
		for what := range strings.FieldsSeq(c.refuses) {
			assert.False(t, c.lists.Allows(what), "%s %s", c.lists, what)
		}
	}
}

func TestGuardedAddresses(t *testing.T) {
	for _, text := range append([]string{"127.9.9.9", "::1", "0.0.0.0", "::", "169.254.169.254", "fe80::1%lo",
		"::ffff:169.254.170.2", "::ffff:0.0.0.0", "64:ff9b::a9fe:a9fe", "64:ff9b:1::100.100.100.200"}, metadata...) {
		assert.True(t, IsGuarded(netip.MustParseAddr(text)), text)
	}
	for _, text := range []string{"10.0.0.1", "192.0.2.1", "2001:db8::1", "64:ff9b::192.0.2.1"} {
		assert.False(t, IsGuarded(netip.MustParseAddr(text)), text)
	}
}
