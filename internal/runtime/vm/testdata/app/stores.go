package main

import (
	"errors"
	"fmt"
	"hash/crc32"
	"log"
	"net/http"
	"os"
	"syscall"

	"github.com/sandpit/sandpit/internal/runtime/vm/testdata/pattern"
)

// storeBytes is the size of each store: a piece of memory, and a file.
const storeBytes = 32 << 20

// serveStores lets a test write to the stores, and check them.
func serveStores() {
	memory, buffer := allocate(storeBytes), allocate(256<<10)
	// Going past the guest's cache shows what its disk really holds.
	file, err := os.OpenFile("/store", os.O_RDWR|os.O_CREATE|syscall.O_DIRECT, 0o600)
	if err := errors.Join(err, file.Truncate(storeBytes)); err != nil {
		log.Fatal(err)
	}
	http.HandleFunc("/write", func(w http.ResponseWriter, r *http.Request) {
		var store string
		var at, length, seed int
		_, err := fmt.Fscan(r.Body, &store, &at, &length, &seed)
		if store == "memory" {
			pattern.Fill(memory[at:][:length], at, seed)
			return
		}
		for end := at + length; at < end && err == nil; at += len(buffer) {
			part := buffer[:min(len(buffer), end-at)]
			pattern.Fill(part, at, seed)
			_, err = file.WriteAt(part, int64(at))
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
	http.HandleFunc("/checksums", func(w http.ResponseWriter, r *http.Request) {
		var length int
		_, err := fmt.Fscan(r.Body, &length)
		var ofFile uint32
		for at := 0; at < length && err == nil; at += len(buffer) {
			_, err = file.ReadAt(buffer, int64(at))
			ofFile = crc32.Update(ofFile, castagnoli, buffer)
		}
		fmt.Fprint(w, crc32.Checksum(memory[:length], castagnoli), ofFile, err)
	})
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// allocate returns whole pages, as O_DIRECT needs.
func allocate(bytes int) []byte {
	pages, err := syscall.Mmap(-1, 0, bytes, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	if err != nil {
		log.Fatal(err)
	}
	return pages
}
