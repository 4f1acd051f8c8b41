package cli

import (
	"os"
	"runtime"
	"strings"
	"testing"
)

func TestOnlyTheNullDeviceCountsAsNoInput(t *testing.T) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	defer null.Close()
	pipe, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer pipe.Close()
	defer writer.Close()
	if !isNullDevice(null) && runtime.GOOS != "windows" {
		t.Error("the null device was taken for input")
	}
	if isNullDevice(pipe) || isNullDevice(strings.NewReader("")) {
		t.Error("input was taken for the null device")
	}
}
