package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/lockstep/lockstep/internal/net/store"
)

const serveUsage = `Usage: distrun serve HOST[:PORT]

Serves the store for jobs with a range of nodes, which name it in --rdzv-endpoint. HOST is this
host, as the nodes know it. The default port is 29400. SIGINT or SIGTERM ends it.
`

// serve is distrun serve. It returns the exit code.
func serve(args []string) int {
	if len(args) == 1 && (strings.TrimLeft(args[0], "-") == "h" || args[0] == "--help" || args[0] == "-help") {
		fmt.Print(serveUsage)
		return 0
	}
	if len(args) != 1 || strings.HasPrefix(args[0], "-") {
		fmt.Fprint(os.Stderr, serveUsage)
		return 2
	}
	address, err := withPort(args[0], c10dPort)
	if err != nil {
		fmt.Fprintf(os.Stderr, "distrun serve: %s: %v\n", args[0], err)
		return 2
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	notice := func(what string) { fmt.Fprintln(os.Stderr, "distrun serve: waiting for", what) }
	server, err := store.Host(ctx, store.Config{URL: "tcp://" + address, ManyHosts: true, Environ: os.Environ(), Notice: notice})
	if err == nil {
		fmt.Println("distrun: serving the store at", address)
		<-ctx.Done()
		err = server.Close()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "distrun serve:", err)
		return 1
	}
	return 0
}

// withPort returns an endpoint as host:port.
func withPort(endpoint string, defaultPort int) (string, error) {
	host, port, err := parseEndpoint(strings.TrimSpace(endpoint))
	switch {
	case err != nil:
		return "", err
	case host == "" || port == 0:
		return "", fmt.Errorf("give a host, and a port other than 0, as in node1:%d", defaultPort)
	case port < 0:
		port = defaultPort
	}
	return net.JoinHostPort(strings.Trim(host, "[]"), strconv.Itoa(port)), nil
}
