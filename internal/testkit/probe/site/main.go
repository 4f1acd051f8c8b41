// Command site is a guest for the tests of preview links and plain TCP. It has a web page on 8080, and on 7000 a server that speaks first.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"

	"github.com/coder/websocket"
)

const script = `const socket = new WebSocket(location.origin.replace("http", "ws") + "/socket");
socket.onopen = () => socket.send("echoed");
socket.onmessage = (message) => (document.body.textContent = message.data);
socket.onclose = () => (document.body.textContent = "closed");`

func main() {
	http.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `<!doctype html><body>loading<script src="/assets/page.js"></script>`)
	})
	http.HandleFunc("/assets/page.js", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, script) })
	http.HandleFunc("/socket", func(w http.ResponseWriter, r *http.Request) {
		socket, err := websocket.Accept(w, r, nil) // which compares Origin with Host
		for err == nil {
			var message []byte
			if _, message, err = socket.Read(r.Context()); err == nil {
				err = socket.Write(r.Context(), websocket.MessageText, message)
			}
		}
	})
	http.HandleFunc("/stream", func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	http.HandleFunc("/login", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Set-Cookie", "session=1; Domain=localhost; Path=/")
		http.Redirect(w, r, "http://localhost:8080/headers", http.StatusFound)
	})
	http.HandleFunc("/headers", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "Host:", r.Host)
		_ = r.Header.Write(w)
	})

	listener, err := net.Listen("tcp", "127.0.0.1:7000")
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(http.ListenAndServe("127.0.0.1:8080", nil)) }()
	for {
		conn, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go func() {
			defer conn.Close()
			fmt.Fprintln(conn, "hello")
			n, _ := io.Copy(io.Discard, conn)
			fmt.Fprintln(conn, "got", n)
		}()
	}
}
