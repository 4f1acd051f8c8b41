//go:build linux

package main

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// runTrial is the RUN step and the app of the image that `sandpit doctor` tries, because this is the one static Linux program that
// every installation has. Like the init, it does without package net, which could link it against the C library.
func runTrial(part string) error {
	if part != "serve" {
		return nil
	}
	listener, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	if err := errors.Join(unix.Bind(listener, &unix.SockaddrInet4{Port: 8080}), unix.Listen(listener, 16)); err != nil {
		return err
	}
	for {
		conn, _, err := unix.Accept(listener)
		if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ECONNABORTED) {
			continue
		}
		if err != nil {
			return err
		}
		go answerWithKernel(conn)
	}
}

// answerWithKernel ignores errors, which the doctor sees as a wrong reply.
func answerWithKernel(conn int) {
	defer unix.Close(conn)
	var system unix.Utsname
	_ = unix.Uname(&system)
	body := "Linux " + unix.ByteSliceToString(system.Release[:])
	_, _ = unix.Read(conn, make([]byte, 64<<10))
	_, _ = unix.Write(conn, fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", len(body), body))
}
