// Package netif picks the addresses of this host on which other hosts can reach it.
package netif
