// Command go is the benchmark's app in Go. Given any argument, it is the trivial command instead.
package main

import (
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
)

func main() {
	if len(os.Args) > 1 {
		return
	}
	greeting, err := os.ReadFile("/srv/greeting")
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", ":8080")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening")
	log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/" || r.Method != http.MethodGet { // a hook is a POST
			_, _ = w.Write(greeting)
		} else if err := act(w, r.URL.Path); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})))
}
