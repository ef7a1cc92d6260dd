package network

import (
	"bufio"
	"errors"
	"io"
	"math"
	"net"
	"strconv"
	"strings"
)

// This file checks what a plugin sends to the user's own http:// proxy, where names appear only inside requests. It
// passes the bytes on as they are, but for adding the password that the plugin does not get. It writes no answer of its
// own, and never opens TLS. Start with ParseProxies and Proxies.Serve.

var errRefused = errors.New("the destination is not listed")

// sent is a request that awaits its response.
type sent struct {
	method string
	// switched is set if the response may turn the connection into a tunnel, and is told whether it has.
	switched chan bool
}

// Serve carries one connection to the proxy that the settings name, and closes both sides. It closes them early at a
// request whose destination allows refuses, and at one that it can't read, for which it calls unreadable first.
func (all Proxies) Serve(client, server *net.TCPConn, allows func(to string) bool, unreadable func(error)) {
	defer func() { _, _ = client.Close(), server.Close() }()
	queue, answered := make(chan sent, maxPipelined), make(chan struct{})
	go func() {
		defer close(answered)
		if err := passResponses(client, bufio.NewReader(server), queue); errors.Is(err, io.EOF) {
			_ = client.CloseWrite()
		} else { // a reset stays a reset, so that no client takes half an answer for a whole one
			_, _, _ = client.SetLinger(0), client.Close(), server.Close()
		}
		refuseTunnels(queue)
	}()
	err := all.passRequests(server, bufio.NewReader(client), queue, allows)
	close(queue)
	if errors.Is(err, errUnreadable) {
		unreadable(err)
	} else if !errors.Is(err, errRefused) {
		_ = server.CloseWrite()
		<-answered
	}
}

// passRequests returns io.EOF when the client has sent all.
func (all Proxies) passRequests(w io.Writer, r *bufio.Reader, queue chan<- sent, allows func(to string) bool) error {
	for {
		q, err := readRequest(r)
		if err != nil {
			return err
		} else if !allows(q.to) {
			return errRefused
		}
		s := sent{method: q.method}
		if q.method == "CONNECT" || q.fields["upgrade"] != nil {
			s.switched = make(chan bool, 1)
		}
		if q.fields["proxy-authorization"] == nil {
			q.text = strings.TrimSuffix(q.text, crlf) + all.authorization(q.method == "CONNECT") + crlf
		}
		queue <- s
		if _, err := io.WriteString(w, q.text); err != nil {
			return err
		} else if err := copyBody(w, r, q.length); err != nil {
			return err
		} else if s.switched != nil && <-s.switched { // until then, the proxy would take further bytes for requests
			return copyExactly(w, r, math.MaxInt64)
		}
	}
}

// passResponses follows the responses only to learn whether a tunnel has opened. From one that it can't follow, it
// passes all bytes on, and no later request opens a tunnel. It returns io.EOF when the proxy has sent all.
func passResponses(w io.Writer, r *bufio.Reader, queue <-chan sent) error {
	for follows := true; follows; {
		if _, err := r.Peek(1); err != nil {
			return err
		}
		var s sent
		select {
		case s = <-queue:
		default: // the proxy speaks unasked, as it may before it closes
		}
		var switched bool
		var err error
		switched, follows, err = passResponse(w, r, s.method)
		if s.switched != nil {
			s.switched <- switched
		}
		if err != nil {
			return err
		}
	}
	go refuseTunnels(queue)
	return copyExactly(w, r, math.MaxInt64)
}

func refuseTunnels(queue <-chan sent) {
	for s := range queue {
		if s.switched != nil {
			s.switched <- false
		}
	}
}

// passResponse passes on one response, and the interim ones before it. follows says that another may come after it.
func passResponse(w io.Writer, r *bufio.Reader, method string) (switched, follows bool, err error) {
	for {
		h, readErr := readHead(r)
		if _, err := io.WriteString(w, h.text); err != nil {
			return false, false, err
		} else if readErr != nil && !errors.Is(readErr, errUnreadable) {
			return false, false, readErr
		} else if readErr != nil || len(h.words) < 2 || method == "" {
			return false, false, nil
		}
		status, _ := strconv.Atoi(h.words[1])
		length, lengthErr := h.bodyLength()
		switch {
		case method == "CONNECT" && status/100 == 2, method != "CONNECT" && status == 101:
			return true, false, nil
		case status/100 == 1:
		case method == "HEAD", status == 204, status == 304:
			return false, true, nil
		case lengthErr != nil, length == notGiven:
			return false, false, nil
		default:
			return false, true, copyBody(w, r, length)
		}
	}
}
