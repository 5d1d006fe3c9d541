package main

import "github.com/spillway/spillway/staging/mysql"

func init() { stores["mysql"], stores["mariadb"] = mysql.Open, mysql.Open }
