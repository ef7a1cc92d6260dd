package network

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

var server = netip.MustParseAddr("192.0.2.1")

// newBook returns a Book on a machine with these settings, whose name is "self".
func newBook(t testing.TB, resolvConf string, lists ...policy.Destinations) *knownNames {
	b, dir := newKnownNames(lists, []string{"proxy.test"}), t.TempDir()
	b.free[1], b.hosts.path, b.resolver.path = "self", dir+"/hosts", dir+"/resolv.conf"
	b.resolver.parsed = resolverSettings{}
	require.NoError(t, os.WriteFile(b.resolver.path, []byte(resolvConf), 0o600))
	return b
}

func question(name string) dnsmessage.Message {
	q := dnsmessage.Question{Name: dnsmessage.MustNewName(name + "."), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}
	return dnsmessage.Message{Header: dnsmessage.Header{ID: 7}, Questions: []dnsmessage.Question{q}}
}

func pack(m dnsmessage.Message) []byte {
	packed, err := m.Pack()
	if err != nil {
		panic(err)
	}
	return packed
}

// respond knows every name that does not end in "cluster.test", as an alias of edge.test.
func respond(query []byte) ([]byte, error) {
	var m dnsmessage.Message
	if err := m.Unpack(query); err != nil {
		return nil, err
	}
	header := dnsmessage.ResourceHeader{Name: m.Questions[0].Name}
	m.Response, m.Answers = true, []dnsmessage.Resource{
		{Header: header, Body: &dnsmessage.CNAMEResource{CNAME: dnsmessage.MustNewName("Edge.test.")}},
		{Header: header, Body: &dnsmessage.AResource{A: server.As4()}},
	}
	if strings.HasSuffix(plain(header.Name), "cluster.test") {
		m.RCode, m.Answers = dnsmessage.RCodeNameError, nil
	}
	return m.Pack()
}

// ask says whether a message was forwarded, and what was reported.
func ask(t *testing.T, b *knownNames, m dnsmessage.Message) string {
	var events []string
	answer, err := b.Answer(pack(m), func(query []byte) ([]byte, error) {
		events = append(events, "forwarded")
		return respond(query)
	}, func(entry string, allowed bool) { events = append(events, fmt.Sprint(entry, " ", allowed)) })
	require.NoError(t, err)
	require.NoError(t, m.Unpack(answer))
	require.EqualValues(t, 7, m.ID)
	return strings.Join(events, ", ")
}

const kubernetes = "nameserver 192.0.2.2 # the only one\r\nsearch svc.cluster.test Corp.test.\noptions ndots:5\n"

func TestWhichQuestionsLeave(t *testing.T) {
	b := newBook(t, kubernetes, policy.Destinations{"api.test:443", "*.corp.test", "10.0.0.0/8"})
	for _, c := range [][2]string{
		{"edge.test", "edge.test false"},
		{"1.2.0.192.in-addr.arpa", "1.2.0.192.in-addr.arpa false"},
		{"API.test", "forwarded, api.test true"},
		{"edge.test", "forwarded"},
		{"1.2.0.192.in-addr.arpa", "forwarded"},
		{"1.0.0.10.in-addr.arpa", "forwarded"},
		{"api.test.svc.cluster.test", "forwarded, api.test.svc.cluster.test true"},
		{"_grpclb._tcp.api.test", "forwarded, api.test true"},
		{"_a._b._c.api.test", "_c.api.test false"},
		{"secret.api.test", "secret.api.test false"},
		{"secret.far.test.svc.cluster.test", "forwarded, secret.far.test.svc.cluster.test true"}, // as *.corp.test follows
		{"secret.far.test", "secret.far.test false"},
		{"db", "forwarded, db true"},
		{"self.svc.cluster.test", "forwarded"},
		{"proxy.test", "forwarded"},
		{"*.corp.test", "* false"},
		{"10.0.0.1", "* false"},
	} {
		assert.Equal(t, c[1], ask(t, b, question(c[0])), c[0])
	}
}

func TestTheNamesOnTheWayToAListedOneAreAskedButNotOpened(t *testing.T) {
	b := newBook(t, "search staging.test prod.test",
		policy.Destinations{"db.prod.test", "db.eu.prod.test", "*.com.prod.test"})
	for _, c := range [][2]string{
		{"web.staging.test", "web.staging.test false"},
		{"secret.attacker.com", "secret.attacker.com false"},
		{"_secret.db.eu", "db.eu false"},
		{"db.staging.test", "forwarded, db.staging.test true"},
		{"db.eu", "forwarded, db.eu true"},
	} {
		assert.Equal(t, c[1], ask(t, b, question(c[0])), c[0])
	}
	all, _, err := b.Names(server)
	require.NoError(t, err)
	assert.Equal(t, []string{"db.eu", "db.staging.test"}, all)
}

func TestAHintInAPodHasTheNameThatTheProgramGave(t *testing.T) {
	const search = "ci.svc.cluster.local svc.cluster.local cluster.local"
	for _, given := range []string{"vault.vault.svc.cluster.local", "vault.vault.svc", "vault.vault", "api.far.test"} {
		b := newBook(t, "options ndots:5\nsearch "+search, policy.Destinations{})
		for domain := range strings.FieldsSeq(search) {
			assert.Equal(t, given+" false", ask(t, b, question(given+"."+domain)))
		}
		assert.Equal(t, given+" false", ask(t, b, question(given)))
	}
	b := newBook(t, "options ndots:5\nsearch "+search, policy.Destinations{})
	for _, name := range []string{"db.ci.svc.cluster.local", "vault.vault.svc.cluster.local"} {
		assert.Equal(t, name+" false", ask(t, b, question(name)))
	}
}

func TestWhatAReplacedFileSaidStillCounts(t *testing.T) {
	b := newBook(t, "", policy.Destinations{})
	for _, address := range []string{"192.0.2.1", "192.0.2.10"} {
		require.NoError(t, os.WriteFile(b.resolver.path, []byte("nameserver "+address), 0o600))
		require.NoError(t, os.WriteFile(b.hosts.path, []byte(address+" db.test"), 0o600))
		for _, known := range []netip.Addr{server, netip.MustParseAddr(address)} {
			isServer, _ := b.IsServer(netip.AddrPortFrom(known, 53))
			all, _, _ := b.Names(known)
			assert.True(t, isServer, known)
			assert.Equal(t, []string{"db.test"}, all, known)
		}
	}
}

func TestAnAuditRecordsTheNamesThatWereAsked(t *testing.T) {
	b := newBook(t, kubernetes)
	for _, name := range []string{"db.svc.cluster.test", "db.corp.test", "api.test"} {
		assert.Equal(t, "forwarded, "+name+" true", ask(t, b, question(name)))
	}
	require.NoError(t, os.WriteFile(b.hosts.path, []byte("#192.0.2.1 no\n192.0.2.1\tFirst.test second\r\n"), 0o600))
	for _, want := range [][]string{{"api.test", "db.corp.test"}, nil} {
		all, lookedUp, err := b.Names(server)
		require.NoError(t, err)
		assert.Equal(t, []string{"api.test", "db.corp.test", "first.test", "second"}, all)
		assert.Equal(t, want, lookedUp)
	}
}

func TestOnlyAStarAllowsOtherMessages(t *testing.T) {
	update, double := question("api.test"), question("api.test")
	update.OpCode, double.Questions = 5, append(double.Questions, question("secret.test").Questions...)
	for _, m := range []dnsmessage.Message{update, double} {
		assert.Equal(t, "* false", ask(t, newBook(t, "", policy.Destinations{"api.test"}), m))
		assert.Equal(t, "forwarded, * true", ask(t, newBook(t, "", policy.Destinations{"*"}), m))
	}
}

func TestAFailureIsNeitherADenialNorNoSuchHost(t *testing.T) {
	full, unreadable := newBook(t, "", policy.Destinations{"api.test"}), newBook(t, "", policy.Destinations{"api.test"})
	full.size, unreadable.resolver.path = maxLearned, t.TempDir()
	for b, cause := range map[*knownNames]string{full: "which is shim's limit", unreadable: "is a directory"} {
		answer, err := b.Answer(pack(question("api.test")), respond, func(_ string, allowed bool) { assert.True(t, allowed) })
		assert.ErrorContains(t, err, cause)
		var m dnsmessage.Message
		require.NoError(t, m.Unpack(answer))
		assert.Equal(t, dnsmessage.RCodeServerFailure, m.RCode)
	}
}

// Whatever a plugin sends, the server gets at most one question about a listed name, and nothing else.
func FuzzQuestion(f *testing.F) {
	laden := question("api.test")
	options := []dnsmessage.Option{{Data: []byte("secret")}}
	laden.Additionals = []dnsmessage.Resource{{Body: &dnsmessage.OPTResource{Options: options}}}
	require.NoError(f, laden.Additionals[0].Header.SetEDNS0(65000, 0, true))
	f.Add(append(pack(laden), "more"...))
	f.Add(pack(question("_a._tcp.API.test.corp.test")))
	f.Add(pack(question("1.0.0.127.in-addr.arpa")))
	b := newBook(f, "search corp.test", policy.Destinations{"api.test"})
	const leaves = `^((_[^.]*\.){0,2}(api.test|proxy.test|self|localhost)(.corp.test)?|(\d+\.){3}127.in-addr.arpa|` +
		`1(\.0){31}.ip6.arpa|(\w\.){6}f\.7\.(f\.){4}(0\.){20}ip6.arpa)$`
	f.Fuzz(func(t *testing.T, query []byte) {
		_, _ = b.Answer(query, func(sent []byte) ([]byte, error) {
			var m dnsmessage.Message
			require.NoError(t, m.Unpack(sent))
			require.Len(t, m.Questions, 1)
			require.Regexp(t, leaves, plain(m.Questions[0].Name))
			const header, typeAndClass, emptyOption = 12, 4, 11
			require.LessOrEqual(t, len(sent), header+int(m.Questions[0].Name.Length)+1+typeAndClass+emptyOption)
			return nil, errors.New("the server is down")
		}, func(entry string, _ bool) {
			_, err := policy.ParseDestination(entry)
			require.NoError(t, err)
		})
	})
}

func FuzzAnswer(f *testing.F) {
	answer, _ := respond(pack(question("api.test")))
	f.Add(answer)
	f.Fuzz(func(t *testing.T, answer []byte) {
		addresses, _ := parseAnswer(answer)
		for _, address := range addresses {
			require.True(t, address.IsValid() && !address.Is4In6(), address)
		}
	})
}
