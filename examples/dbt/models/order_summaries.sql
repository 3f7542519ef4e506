-- A row for each order. The stream has `cdc_deletion_mode: Soft delete`, so that a delete is a changed row too.
{{ config(materialized='incremental', unique_key='order_id', post_hook='delete from {{ this }} where is_deleted') }}

select
    orders._id as order_id,
    orders.status,
    orders.total,
    (select count(*) from {{ source('shop', 'orders__items') }} where _root_id = orders._id) as item_count,
    orders._ab_cdc_deleted_at is not null as is_deleted,
    orders._ab_merged_at
from {{ source('shop', 'orders') }} as orders
{% if is_incremental() %}
-- A change to an array's elements also moves its document's _ab_merged_at.
where orders._ab_merged_at > (select coalesce(max(_ab_merged_at), '-infinity') from {{ this }})
{% endif %}
