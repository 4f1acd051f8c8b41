// Package client takes a Go program from a sandbox to a reply:
//
//	c, err := client.Dev()
//	...
//	vm, err := c.Launch(ctx, client.Launch{Sandbox: "app"})
//	...
//	defer vm.Close()
//	response, err := vm.HTTPClient().Get("/hello")
//
// [Dev] finds the `sandpit dev` that is running. [Connect] reaches a `sandpit
// serve`, or AWS. [New] does the same with an [aws.Config] of your own.
//
// Launching, HTTP, [MicroVM.Shell], [MicroVM.Suspend], [MicroVM.Resume] and
// [MicroVM.Terminate] go through the official AWS SDK, and are the same on all three.
//
// Commands ([MicroVM.Exec]) and files ([MicroVM.WriteFile], [MicroVM.Download]) are sandpit's additions, and work on all three.
// On AWS they go through the MicroVM's shell, so launch it with [Launch.Shell]. They send it a helper, unless the image has one:
// sandpit-helper-arm64 or sandpit-helper-amd64, from beside this program or on PATH, or else built with Go.
//
// Copies ([MicroVM.Fork], [MicroVM.Save]), names and previews are not on AWS. There they send nothing, and fail with [ErrUnsupported].
//
// Treat whatever comes out of a MicroVM as you would the code that runs in it.
package client
