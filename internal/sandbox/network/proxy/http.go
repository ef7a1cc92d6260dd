package proxy

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"net"
	"net/textproto"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/network/destination"
)

// peer is a connection to a client or a server.
type peer struct {
	*bufio.Reader
	conn  *net.TCPConn
	limit *io.LimitedReader
}

func newPeer(conn *net.TCPConn) *peer {
	limit := &io.LimitedReader{R: conn}
	return &peer{bufio.NewReader(limit), conn, limit}
}

func (p *peer) close() { _ = p.conn.Close() }

// flushTo passes on the bytes that were read along with a head.
func (p *peer) flushTo(other *peer) { _, _ = io.CopyN(other.conn, p.Reader, int64(p.Buffered())) }

// duplicate returns a new descriptor for the socket, or -1.
func (p *peer) duplicate() int {
	duplicate := -1
	if raw, err := p.conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { duplicate, _ = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	}
	return duplicate
}

// readHead also lifts the deadline for reading.
func (p *peer) readHead() (string, textproto.MIMEHeader, error) {
	p.limit.N = maxHead
	text := textproto.NewReader(p.Reader)
	line, lineErr := text.ReadLine()
	header, err := text.ReadMIMEHeader()
	p.limit.N = math.MaxInt64
	return line, header, cmp.Or(lineErr, err, p.conn.SetReadDeadline(time.Time{}))
}

func writeHead(w io.Writer, line string, header textproto.MIMEHeader) error {
	head := bytes.NewBufferString(line + "\r\n")
	for name, values := range header {
		for _, value := range values {
			head.WriteString(name + ": " + value + "\r\n")
		}
	}
	head.WriteString("\r\n")
	_, err := head.WriteTo(w)
	return err
}

// status returns the code in the first line of a response.
func status(line string) string {
	_, rest, _ := strings.Cut(line, " ")
	return rest[:min(3, len(rest))]
}

type request struct {
	method, version string
	url             *url.URL
	header          textproto.MIMEHeader
	to              string   // the host and port, spelled as an entry
	via             *url.URL // the next proxy, if any
	length          uint64   // of the body, unless that is chunked
	chunked         bool
}

// readRequest refuses a request that the next proxy could read in another way.
func readRequest(client *peer) (*request, error) {
	_ = client.conn.SetReadDeadline(time.Now().Add(patience))
	line, header, err := client.readHead()
	words := strings.Split(line, " ")
	if err != nil || len(words) != 3 || strings.ContainsFunc(line, unicode.IsControl) {
		return nil, errMalformed
	}
	r := &request{method: words[0], version: words[2], header: header}
	if r.method == "CONNECT" {
		words[1] = "http://" + words[1]
	}
	r.url, err = url.ParseRequestURI(words[1])
	if err != nil || r.url.Scheme != "http" || strings.EqualFold(r.method, "CONNECT") && r.method != "CONNECT" {
		return nil, errMalformed
	}
	r.to, err = destination.Parse(net.JoinHostPort(r.url.Hostname(), cmp.Or(r.url.Port(), "80")))
	if err != nil || strings.ContainsAny(r.to, "*/") {
		return nil, errMalformed
	}
	length, encoding := strings.Join(header["Content-Length"], ","), strings.Join(header["Transfer-Encoding"], ",")
	r.chunked = strings.EqualFold(encoding, "chunked") && length == "" && r.version == "HTTP/1.1"
	r.length, err = strconv.ParseUint(cmp.Or(length, "0"), 10, 63)
	hasSpace := func(name string) bool { return strings.Contains(name, " ") }
	if err != nil || encoding != "" && !r.chunked || slices.ContainsFunc(slices.Collect(maps.Keys(header)), hasSpace) {
		return nil, errMalformed
	}
	return r, nil
}

// send writes a plain request with its body, and not a byte beyond.
func (r *request) send(server io.Writer, client *peer) error {
	r.header.Set("Host", r.url.Host)
	r.header.Set("Connection", "close")
	r.header.Del("Proxy-Connection")
	r.header.Del("Proxy-Authorization")
	target := r.url.RequestURI()
	if r.via != nil {
		target = "http://" + strings.TrimSuffix(r.to, ":80") + target
		authorize(r.header, r.via)
	}
	if err := writeHead(server, r.method+" "+target+" "+r.version, r.header); err != nil {
		return err
	} else if !r.chunked {
		_, err = io.CopyN(server, client.Reader, int64(r.length))
		return err
	}
	for {
		line, _, _ := client.ReadLine()
		digits, _, _ := strings.Cut(string(line), ";")
		size, err := strconv.ParseUint(digits, 16, 63)
		if err != nil {
			return err
		} else if size == 0 {
			_, err := textproto.NewReader(bufio.NewReader(io.LimitReader(client.Reader, maxHead))).ReadMIMEHeader()
			if err == nil {
				_, err = io.WriteString(server, "0\r\n\r\n") // without the trailers
			}
			return err
		}
		_, _ = fmt.Fprintf(server, "%x\r\n", size)
		if _, err := io.CopyN(server, client.Reader, int64(size)); err != nil {
			return err
		}
		_, _ = client.Discard(len("\r\n"))
		_, _ = io.WriteString(server, "\r\n")
	}
}
