CREATE USER '@mysql_user@'@'%' IDENTIFIED WITH caching_sha2_password BY '@mysql_password@';
GRANT ALL PRIVILEGES ON *.* TO '@mysql_user@'@'%' WITH GRANT OPTION;
ALTER USER 'root'@'localhost' IDENTIFIED BY '@mysql_password@';
