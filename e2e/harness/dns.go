package harness

import (
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"
)

// Zone maps a name, or "*.parent" for all the names below a parent, to its records. Those are separated by
// spaces. Each is an address, another name (a CNAME), or NAME:PORT (an SRV record).
type Zone map[string]string

// DNS is the name server of a test's own network, on UDP and TCP.
type DNS struct {
	zone Zone

	mu    sync.Mutex
	asked []string
}

// StartDNS serves a zone at ResolverIP until the test ends. The test must be InOwnNetwork.
func StartDNS(t testing.TB, zone Zone) *DNS {
	t.Helper()
	RequireOwnNetwork(t)
	d := &DNS{zone: zone}
	packets, err := net.ListenPacket("udp", ResolverIP+":53")
	require.NoError(t, err)
	streams, err := net.Listen("tcp", ResolverIP+":53")
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = packets.Close(), streams.Close() })
	go func() {
		query := make([]byte, 4096)
		for n, from, err := packets.ReadFrom(query); err == nil; n, from, err = packets.ReadFrom(query) {
			_, _ = packets.WriteTo(d.answer(query[:n], 512), from)
		}
	}()
	go func() {
		for conn, err := streams.Accept(); err == nil; conn, err = streams.Accept() {
			go d.serveStream(conn)
		}
	}()
	return d
}

// SetResolvConf replaces the text of /etc/resolv.conf in the test's own network.
func SetResolvConf(t testing.TB, lines ...string) {
	t.Helper()
	RequireOwnNetwork(t)
	require.NoError(t, os.WriteFile("/etc/resolv.conf", []byte(strings.Join(lines, "\n")+"\n"), 0o644))
}

// Asked returns the names of all the questions so far, sorted and each once.
func (d *DNS) Asked() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(d.asked)))
}

func (d *DNS) serveStream(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	for size := uint16(0); binary.Read(conn, binary.BigEndian, &size) == nil; {
		query := make([]byte, size)
		if _, err := io.ReadFull(conn, query); err != nil {
			return
		}
		answer := d.answer(query, 1<<16-1)
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...))
	}
}

// answer returns a truncated message if the whole one is longer than limit.
func (d *DNS) answer(query []byte, limit int) []byte {
	var m dnsmessage.Message
	if m.Unpack(query) != nil || len(m.Questions) == 0 {
		return nil
	}
	d.mu.Lock()
	for _, q := range m.Questions {
		d.asked = append(d.asked, plainName(q.Name))
	}
	d.mu.Unlock()
	m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
	m.Answers, m.RCode = d.zone.lookUp(m.Questions[0].Name, m.Questions[0].Type)
	answer, _ := m.Pack()
	if len(answer) > limit {
		m.Truncated, m.Answers = true, nil
		answer, _ = m.Pack()
	}
	return answer
}

func plainName(name dnsmessage.Name) string {
	return strings.ToLower(strings.TrimSuffix(name.String(), "."))
}

func (z Zone) lookUp(name dnsmessage.Name, kind dnsmessage.Type) (found []dnsmessage.Resource, code dnsmessage.RCode) {
	records, exists := z[plainName(name)]
	for parent := plainName(name); !exists && parent != ""; {
		_, parent, _ = strings.Cut(parent, ".")
		records, exists = z["*."+parent]
	}
	if !exists {
		return nil, dnsmessage.RCodeNameError
	}
	add := func(body dnsmessage.ResourceBody) {
		header := dnsmessage.ResourceHeader{Name: name, Class: dnsmessage.ClassINET, TTL: 60}
		found = append(found, dnsmessage.Resource{Header: header, Body: body})
	}
	for record := range strings.FieldsSeq(records) {
		address, _ := netip.ParseAddr(record)
		target, port, isService := strings.Cut(record, ":")
		switch {
		case address.Is4() && kind == dnsmessage.TypeA:
			add(&dnsmessage.AResource{A: address.As4()})
		case address.Is6() && kind == dnsmessage.TypeAAAA:
			add(&dnsmessage.AAAAResource{AAAA: address.As16()})
		case address.IsValid():
		case !isService:
			add(&dnsmessage.CNAMEResource{CNAME: dnsmessage.MustNewName(target + ".")})
			rest, _ := z.lookUp(dnsmessage.MustNewName(target+"."), kind)
			found = append(found, rest...)
		case kind == dnsmessage.TypeSRV:
			number, _ := strconv.ParseUint(port, 10, 16)
			add(&dnsmessage.SRVResource{Target: dnsmessage.MustNewName(target + "."), Port: uint16(number)})
		}
	}
	return found, dnsmessage.RCodeSuccess
}
