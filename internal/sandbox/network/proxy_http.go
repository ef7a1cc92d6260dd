package network

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

// This file finds where HTTP messages start and end. It accepts only what no proxy could read in another way.

const crlf = "\r\n"

// errUnreadable says that a connection was closed for a request whose destination or end is not certain.
var errUnreadable = errors.New("a request to the proxy is malformed, or its head is over 64 KiB")

// head is the first line and the header lines of a message.
type head struct {
	text   string // as it was sent, with the empty line
	words  []string
	fields map[string][]string // by their names in lower case
}

// readLine appends a line to text, also when it fails.
func readLine(r *bufio.Reader, text *strings.Builder) (string, error) {
	start := text.Len()
	for err := bufio.ErrBufferFull; err != nil; {
		var part []byte
		part, err = r.ReadSlice('\n')
		text.Write(part)
		if text.Len() > maxHead {
			return "", errUnreadable
		} else if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return "", err
		}
	}
	line, ok := strings.CutSuffix(text.String()[start:], crlf)
	if !ok || strings.ContainsAny(line, "\r\x00") {
		return "", errUnreadable
	}
	return line, nil
}

// readFields reads header lines up to the empty one.
func readFields(r *bufio.Reader, text *strings.Builder) (map[string][]string, error) {
	fields := map[string][]string{}
	for {
		line, err := readLine(r, text)
		if err != nil || line == "" {
			return fields, err
		}
		name, value, ok := strings.Cut(line, ":")
		if !ok || !isPrintable(name) {
			return fields, errUnreadable
		}
		name = strings.ToLower(name)
		fields[name] = append(fields[name], strings.Trim(value, " \t"))
	}
}

// isPrintable reports whether text is one word of ASCII.
func isPrintable(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(c rune) bool { return c <= ' ' || c > '~' })
}

// readHead returns the text that it has read, also when it fails.
func readHead(r *bufio.Reader) (h head, err error) {
	var text strings.Builder
	line, err := readLine(r, &text)
	if err == nil {
		h.fields, err = readFields(r, &text)
	}
	h.text, h.words = text.String(), strings.Split(line, " ")
	return h, err
}

// The lengths of a body that are no number.
const (
	chunked  = -1
	notGiven = -2
)

func (h head) bodyLength() (int64, error) {
	lengths, encodings := h.fields["content-length"], h.fields["transfer-encoding"]
	switch {
	case len(lengths)+len(encodings) == 0:
		return notGiven, nil
	case len(lengths)+len(encodings) > 1:
	case len(lengths) == 1:
		if length, err := strconv.ParseUint(lengths[0], 10, 63); err == nil {
			return int64(length), nil
		}
	case isPrintable(encodings[0]) && strings.EqualFold(encodings[0], "chunked"):
		return chunked, nil
	}
	return notGiven, errUnreadable
}

// copyBody passes on a body, and not a byte beyond.
func copyBody(w io.Writer, r *bufio.Reader, length int64) error {
	if length != chunked {
		return copyExactly(w, r, length)
	}
	for {
		var text strings.Builder
		line, err := readLine(r, &text)
		digits, extension, _ := strings.Cut(line, ";")
		size, sizeErr := strconv.ParseUint(strings.TrimRight(digits, " "), 16, 63)
		if err == nil && (sizeErr != nil || strings.Count(extension, `"`)%2 != 0 || strings.Contains(extension, `\`)) {
			err = errUnreadable
		} else if err == nil && size == 0 {
			_, err = readFields(r, &text)
		}
		if err == nil {
			_, err = io.WriteString(w, text.String())
		}
		if err != nil || size == 0 {
			return err
		} else if err := copyExactly(w, r, int64(size)); err != nil {
			return err
		} else if end, err := r.Peek(len(crlf)); string(end) != crlf {
			return cmp.Or(err, errUnreadable)
		} else if err := copyExactly(w, r, int64(len(crlf))); err != nil {
			return err
		}
	}
}

// copyExactly hides w's type. io.CopyN would otherwise splice, through pipes of 1 MiB that use up the user's quota.
func copyExactly(w io.Writer, r io.Reader, length int64) error {
	_, err := io.CopyN(struct{ io.Writer }{w}, r, max(length, 0))
	return err
}

// proxyRequest is a head whose destination and end are certain.
type proxyRequest struct {
	head
	method string
	to     string // the host and port, spelled as an entry
	length int64
}

func readRequest(r *bufio.Reader) (proxyRequest, error) {
	h, err := readHead(r)
	if err != nil {
		return proxyRequest{}, err
	} else if len(h.words) != 3 || !isPrintable(h.words[0]) || h.words[2] != "HTTP/1.1" && h.words[2] != "HTTP/1.0" {
		return proxyRequest{}, errUnreadable
	}
	q := proxyRequest{head: h, method: h.words[0]}
	q.to = destinationOf(q.method, h.words[1])
	q.length, err = h.bodyLength()
	isConnect := strings.EqualFold(q.method, "CONNECT")
	if err != nil || q.to == "" || q.length == chunked && (isConnect || h.words[2] != "HTTP/1.1") ||
		isConnect && (q.length > 0 || q.method != "CONNECT") {
		return proxyRequest{}, errUnreadable
	}
	return q, nil
}

// destinationOf returns "" if a request's target names no host, or could be read as naming another.
func destinationOf(method, target string) string {
	scheme, authority := "", target
	if method != "CONNECT" {
		scheme, authority, _ = strings.Cut(target, "://")
		if end := strings.IndexAny(authority, "/?"); end >= 0 {
			authority = authority[:end]
		}
	}
	fallback, isKnown := defaultPort(strings.ToLower(scheme))
	u, err := url.Parse("//" + authority)
	if err != nil || u.Host != authority || !isPrintable(authority) || isKnown == (method == "CONNECT") ||
		strings.ContainsFunc(target, func(c rune) bool { return c < ' ' }) {
		return ""
	}
	to, err := policy.ParseDestination(net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), strconv.Itoa(int(fallback)))))
	if err != nil || strings.ContainsAny(to, "*/") {
		return ""
	}
	return to
}
