//go:build linux

// Command sandpit-helper runs commands and moves files inside a MicroVM on AWS. Users do not run it.
package main

import (
	"fmt"
	"os"

	"github.com/sandpit/sandpit/internal/guest/helper"
)

func main() {
	if err := helper.Run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "sandpit-helper:", err)
		os.Exit(1)
	}
}
