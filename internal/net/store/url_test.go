package store

import (
	"testing"

	"github.com/stretchr/testify/require"
)

var goodURLs = map[string]location{
	"env://":                   {},
	"tcp://node1:29500":        {host: "node1", port: 29500},
	" TCP://10.0.0.1:1/\r\n":   {host: "10.0.0.1", port: 1},
	"tcp://[::1]:65535":        {host: "::1", port: 65535},
	"tcp://[fe80::1%eth0]:80":  {host: "fe80::1%eth0", port: 80},
	"file:///shared/my job%20": {path: "/shared/my job%20"},
}

func TestURLs(t *testing.T) {
	for url, want := range goodURLs {
		got, err := parseURL(url)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	for want, urls := range map[string][]string{
		"use env://, tcp://host:port or file:///path": {"", "env", "env://x", "node1:29500", "/tmp/meet", "http://node1:80"},
		"a host and a port":                           {"tcp://", "tcp://node1", "tcp://:80", "tcp://::1:80", "tcp://[::x]:80", "tcp://a b:80", "tcp://me@node1:80"},
		"from 1 to 65535":                             {"tcp://node1:0", "tcp://node1:65536", "tcp://node1:http", "tcp://node1:", "tcp://node1:80/x"},
		"absolute path":                               {"file://", "file://meet", "file://host/meet", "file:///tmp/"},
		"WithRank":                                    {"tcp://node1:80?rank=0", "file:///meet?world_size=2"},
	} {
		for _, url := range urls {
			require.ErrorContains(t, CheckURL(url), want, url)
		}
	}
}

func FuzzParseURL(f *testing.F) {
	for url := range goodURLs {
		f.Add(url)
	}
	f.Fuzz(func(t *testing.T, url string) {
		if l, err := parseURL(url); err == nil && l.host != "" {
			again, err := parseURL("tcp://" + l.address())
			require.NoError(t, err)
			require.Equal(t, l, again)
		}
	})
}
